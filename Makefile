PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo app test test-slow web lint proto reference

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -r requirements-dev.txt -e .
	touch $@

runs/demo-data: | setup
	$(BIN)/fednews generate $@ --readers 5000

demo: setup runs/demo-data
	$(BIN)/fednews simulate --data runs/demo-data --out runs/demo --overwrite

app: setup
	$(BIN)/python examples/reader/demo.py

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

client/web/node_modules: client/web/package-lock.json
	cd client/web && npm ci
	touch $@

web: setup client/web/node_modules
	cd client/web && npm run lint && npm run check && npm test

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to an option: its row in docs/configuration.md, and its key for Flower.
reference: setup
	$(BIN)/python tests/support/option_reference.py

# After a change to a .proto file.
proto: setup
	for top in shared client; do $(BIN)/python -m grpc_tools.protoc -I $$top --python_out $$top \
		--pyi_out $$top $$(find $$top/fednews -name "*.proto"); done
