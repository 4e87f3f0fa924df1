PYTHON ?= python3
VENV ?= .venv
# Any torch from 2.11 on will do. Without a GPU, this one is far smaller on Linux:
# TORCH='torch --index-url https://download.pytorch.org/whl/cpu'
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TOOLS := $(VENV)/.tools

PAPERS := paper-gnn-lstm paper-ensemble paper-skip-vote paper-volume

.PHONY: demo install test test-slurm lint bench bench-full leaderboard papers $(PAPERS)

demo: $(INSTALLED)
	$(BIN)/fmri-run
	@echo "To run your own commands: source $(BIN)/activate, then fmri-run --help"

install: $(TOOLS)

# Checked first, or pip would refuse this Python only after it had downloaded torch.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' || \
		{ echo "fmri-run needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	@echo "Installing fmri-run into $(VENV). This happens once, and takes a few minutes."
	$(BIN)/pip install $(TORCH)
	$(BIN)/pip install --editable .
	@touch $@

$(TOOLS): $(INSTALLED)
	@echo "Installing the test tools and the extras."
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

test: $(TOOLS)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slurm: $(TOOLS)
	PYTHON=$(BIN)/python bash tests/slurm/run.sh

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(TOOLS)
	$(BIN)/python -m benchmarks $(ONLY)

bench-full: $(TOOLS)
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

leaderboard: $(TOOLS)
	$(BIN)/python -m benchmarks.leaderboard $(call given,ARGS)
