PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/has-test
	$(BIN)/python examples/digits.py

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

bench: .venv/has-bench
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/table.py cpu tensorlite-jit,torch-eager,torch-compile,jax-jit

# The virtual environment, with the extra that the file is named after.
.venv/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q tensorlite
	touch $@
