PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs tutorials

demo: $(VENV)/installed-demo
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q
	PRETEND_DEVICE=1 $(BIN)/python -m pytest -q tests/test_devices.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-dev
	$(BIN)/sphinx-build -q -W docs build/docs

# Writes the executed notebooks to build/tutorials.
tutorials: $(VENV)/installed-dev
	PATH="$(abspath $(BIN)):$$PATH" jupyter nbconvert --to notebook --execute \
		--output-dir build/tutorials tutorials/*.ipynb

$(VENV)/installed-%: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
