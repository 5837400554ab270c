PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo check test lint

demo: .venv/installed
	$(BIN)/dpatch demo

# The tests that start no cluster and train no large model.
QUICK := $(addprefix tests/,features clustering rules cells images data results test_settings.py \
	kernels/test_scan.py store/test_format_1.py heads/test_held_out.py)

check: lint
	$(BIN)/python -m pytest -q --numprocesses 2 $(QUICK)

test: .venv/installed
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy dpatch
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
