# make table [CORPUS=multi30k] [ARGS="--seeds=1,2,3"] [ACCELERATOR=cuda|cuda13|tpu]
PYTHON ?= python3
CORPUS ?= toy
WORKDIR ?= runs/luong-$(CORPUS)
BIN := .venv/bin
STAMP := .venv/installed$(ACCELERATOR:%=-%)
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

.PHONY: table test test-all lint install

table: install
	$(BIN)/jaxmt sweep run --config=luong:$(CORPUS) --workdir="$(WORKDIR)" $(ARGS)

test: install
	$(PYTEST) -m "not slow" $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(STAMP)

$(STAMP): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxmt needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable ".$(ACCELERATOR:%=[%])"
	touch $@
