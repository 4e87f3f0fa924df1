PYTHON ?= python3
VENV ?= .venv
# Any torch from 2.11 on will do, for example TORCH='torch --index-url https://download.pytorch.org/whl/cpu'
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

PAPERS := paper-gnn-lstm paper-ensemble paper-skip-vote paper-volume

.PHONY: demo install test test-slurm lint bench bench-full leaderboard papers $(PAPERS)

demo: $(INSTALLED)
	$(BIN)/fmri-run

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slurm: $(INSTALLED)
	PYTHON=$(BIN)/python bash tests/slurm/run.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

bench-full: $(INSTALLED)
	$(BIN)/python -m benchmarks --full $(ONLY)

# QUICK=1, DATA=synthetic, EXTRA=mine, TABLES=table3,table5 and ARGS='device=cpu ...': see docs/papers.md.
# Only make's own command line sets them: clusters export a DATA of their own.
given = $(if $(filter command line,$(origin $1)),$($1))
REPRODUCE = $(if $(filter-out 0 no false,$(call given,QUICK)),quick=true) \
	$(addprefix data=,$(call given,DATA)) \
	$(if $(call given,EXTRA),'extra=[$(EXTRA)]') \
	$(if $(call given,TABLES),'tables=[$(TABLES)]') \
	$(call given,ARGS)

$(PAPERS): $(INSTALLED)
	$(BIN)/fmri-run action=reproduce experiment=$(subst -,_,$@) $(strip $(REPRODUCE))

# One paper's missing data does not stop the others.
papers: $(INSTALLED)
	$(MAKE) --keep-going --jobs=1 $(PAPERS)

leaderboard: $(INSTALLED)
	$(BIN)/python -m benchmarks.leaderboard $(call given,ARGS)
