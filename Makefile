PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: setup demo test lint proto

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -r requirements-dev.txt -e .
	touch $@

runs/demo-data: | setup
	$(BIN)/fednews generate $@ --readers 5000

demo: setup runs/demo-data
	$(BIN)/fednews simulate --data runs/demo-data --out runs/demo --overwrite

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to a .proto file.
proto: setup
	$(BIN)/python -m grpc_tools.protoc -I shared --python_out shared --pyi_out shared $$(find shared -name "*.proto")
