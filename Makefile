PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check

# The extra compiles against one Python and one torch, so its wheels are kept for each pair.
SPARSE := torch-scatter==2.1.2 torch-sparse==0.6.18
BUILD = $(shell $(BIN)/python -c "import sys, importlib.metadata as m; \
	print('cp%d%d-torch' % sys.version_info[:2] + m.version('torch'))")
WHEELS = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pyg_seqrec/wheels/$(BUILD)
SPARSE_SITE = $(abspath $(VENV))/sparse/$(BUILD)

.PHONY: demo test lint sparse test-sparse sparse-wheels peers

demo: $(VENV)/.installed
	$(BIN)/pyg-seqrec demo

test: lint
	$(BIN)/pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sparse: sparse-wheels
	$(PIP) install "$(WHEELS)"/*.whl

# The extra goes in a folder of its own, so that `make test` still runs without it.
test-sparse: $(VENV)/.installed-dev sparse-wheels
	test -d "$(SPARSE_SITE)" || $(PIP) install --no-deps --target "$(SPARSE_SITE)" "$(WHEELS)"/*.whl
	PYTHONPATH="$(SPARSE_SITE)" $(BIN)/python -c "import torch_scatter, torch_sparse; \
		import torch_geometric.typing as t; assert t.WITH_TORCH_SCATTER and t.WITH_TORCH_SPARSE"
	PYTHONPATH="$(SPARSE_SITE)" $(BIN)/pytest

# Needs a C++ compiler and about 20 minutes on two cores, once. pip's own cache is bypassed
# because it does not tell one torch from another.
sparse-wheels: $(VENV)/.installed
	ls "$(WHEELS)"/torch_scatter-*.whl "$(WHEELS)"/torch_sparse-*.whl 2>/dev/null || { \
		$(PIP) install --upgrade setuptools wheel ninja && PATH="$(abspath $(BIN)):$$PATH" \
		$(PIP) wheel --no-deps --no-build-isolation --no-cache-dir -w "$(WHEELS)" $(SPARSE); }

# For benchmarks/against_peers.py. Each peer needs older libraries than we do.
peers:
	$(PYTHON) -m venv .venv-peers/rectools
	.venv-peers/rectools/bin/pip install "$(TORCH)" "rectools[torch]==0.19.0"
	$(PYTHON) -m venv .venv-peers/recbole
	.venv-peers/recbole/bin/pip install "$(TORCH)" recbole==1.2.1 "numpy<2" "pandas<3" "setuptools<80"

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install "$(TORCH)"
	$(PIP) install -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) install -e ".[dev]"
	touch $@
