PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
ORT := $(CURDIR)/build/onnxruntime

.PHONY: demo test docs bench deploy

demo: .venv/has-examples
	$(BIN)/python examples/digits.py

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

bench: .venv/has-bench
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/table.py cpu tensorlite-jit,torch-eager,torch-compile,jax-jit

# The exported digits model without Python. It needs Node.js, a C++ compiler, and micromamba or CONDA=conda.
deploy: .venv/has-test examples/deploy/node_modules build/digits
	$(BIN)/python examples/deploy/compare.py build/digits.onnx "node examples/deploy/digits.js" build/digits

examples/deploy/node_modules: examples/deploy/package.json
	npm install --prefix examples/deploy --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@

build/onnxruntime/include:
	$(CONDA) create --quiet --yes --prefix "$(ORT)" --override-channels --channel conda-forge "onnxruntime-cpp >=1.22 *cpu"

build/digits: examples/deploy/digits.cpp | build/onnxruntime/include
	$(CXX) -std=c++17 -O2 -Wall $< -o $@ -I"$(ORT)/include/onnxruntime/core/session" \
		-L"$(ORT)/lib" -Wl,-rpath,"$(ORT)/lib" -lonnxruntime

# The virtual environment, with the extra that the file is named after.
.venv/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q tensorlite
	touch $@
