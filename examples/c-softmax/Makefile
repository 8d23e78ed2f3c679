softmax: softmax.c perfpar.h
	$(CC) -O2 -Wall -o $@ softmax.c -lm
