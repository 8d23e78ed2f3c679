PYTHON ?= python3
BIN := .venv/bin
EXTRAS ?= all,dev
READY := .venv/.ready

.PHONY: run test quick lowest gpu setup lint constraints

# Exit 1 means that a case failed, which is just what the dashboard is there to show.
run: setup
	$(BIN)/perfpar run --last 2 --profile smoke || [ $$? -eq 1 ]
	$(BIN)/perfpar dashboard $(if $(PORT),--port $(PORT))

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

quick: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m 'not slow'

# It installs nothing, since a borrowed GPU often has no network.
gpu:
	PYTHONPATH=$(CURDIR)/src $(or $(wildcard $(BIN)/python),$(PYTHON)) scripts/check_gpu.py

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
