# LLAMA_PREFIX holds llama.cpp's include/ and lib/: a conda environment, say.
LLAMA_PREFIX ?= $(CONDA_PREFIX)

serve: serve.c ../c-softmax/perfpar.h
	$(CC) -O2 -Wall -I"$(LLAMA_PREFIX)/include" -o $@ serve.c -L"$(LLAMA_PREFIX)/lib" \
		-Wl,-rpath,"$(LLAMA_PREFIX)/lib" -Wl,--allow-shlib-undefined -lllama
