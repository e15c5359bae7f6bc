# make table [CORPUS=multi30k] [ARGS="--seeds=1,2,3"] [ACCELERATOR=cuda|cuda13|tpu]
PYTHON ?= python3
CORPUS ?= toy
WORKDIR ?= runs/luong-$(CORPUS)
NEWEST ?= 3.14
BIN := .venv/bin
STAMP := .venv/installed$(ACCELERATOR:%=-%)
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile
# These checkpoints let a run's page show its alignment forming.
EARLY_toy := --config.train.snapshots=50:100:150:200

.PHONY: table docs test test-all test-newest lint install

table: install
	$(BIN)/jaxmt sweep run --config=luong:$(CORPUS) --workdir="$(WORKDIR)" $(EARLY_$(CORPUS)) $(ARGS)

docs: install
	$(BIN)/python docs/site/notebook.py
	$(BIN)/python docs/site/settings.py
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir=docs/site docs site
	@echo "Open site/index.html"

test: install
	$(PYTEST) -m "not slow" $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

# NEWEST is a version of Python, which uv fetches, or an interpreter's path.
test-newest: install
	$(BIN)/uv venv --quiet --clear --python $(NEWEST) .venv/newest
	$(BIN)/uv pip install --quiet --python .venv/newest --editable . pytest
	.venv/newest/bin/python -c 'import jax, sys; print("JAX", jax.__version__, "on", sys.version)'
	.venv/newest/bin/pytest tests/nn/test_recurrence.py tests/tasks/test_opened.py \
		tests/runtime/test_cpu_matmul.py tests/runtime/test_trace_cache.py \
		tests/runtime/test_compilation_cache.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(STAMP)

$(STAMP): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxmt needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --requirement requirements.txt \
		--editable ".$(ACCELERATOR:%=[%])"
	touch $@
