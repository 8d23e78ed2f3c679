PYTHON ?= python3
BIN := .venv/bin
EXTRAS ?= all,dev
READY := .venv/.ready
# .venv's, unless another is named.
GPU_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))

.PHONY: run test quick lowest gpu gpu-wheels setup lint constraints

# Exit 1 means that a case failed, which is just what the dashboard is there to show.
run: setup
	$(BIN)/perfpar run --last 2 --profile smoke || [ $$? -eq 1 ]
	PERFPAR_PROGRAM="$(CURDIR)/$(BIN)/perfpar" $(BIN)/perfpar dashboard $(if $(PORT),--port $(PORT))

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

quick: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not slow'

# It downloads nothing, since a borrowed GPU often has no network: gpu-wheels does so beforehand.
gpu:
	@$(GPU_PYTHON) scripts/gpu/environment.py -m scripts.gpu.table $(ARGS)

gpu-wheels:
	$(PYTHON) scripts/gpu/environment.py gather

lowest:
	$(PYTHON) scripts/lowest_versions.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("perfpar needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

# Pins what is installed. torch brings its own CUDA libraries and Triton, which differ by platform.
constraints:
	$(BIN)/pip list --format freeze --exclude perfpar --exclude pip \
		| grep -viE '^(nvidia|cuda|triton|mlx)' | sed 's/+.*//' > constraints.txt
