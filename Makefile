# Needs only make and Python 3.11 or later. Choose an interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
PACKAGES := api jobs ops checks traces scheduler devices

# The editable install is a tree of links under build/, one per file, so it goes stale when this output changes.
LAYOUT := { pwd; cat pyproject.toml setup.py; find $(PACKAGES) -name __pycache__ -prune -o -type f -print | LC_ALL=C sort; }

.PHONY: install test lint demo bench clean

# The stamps hold content, not times: a checkout or a pull that changes nothing costs nothing.
install:
	@cmp -s requirements.txt .venv/installed.txt || { \
		$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.11")' && \
		echo "installing pinned dependencies into .venv" && rm -f build/layout.txt .venv/installed.txt && \
		{ test -x $(BIN)/pip || $(PYTHON) -m venv .venv; } && \
		$(PIP) install --no-deps -r requirements.txt && cp requirements.txt .venv/installed.txt; }
	@$(LAYOUT) | cmp -s - build/layout.txt || { \
		echo "linking rankloom into .venv" && rm -rf build/layout.txt *.egg-info && \
		$(PIP) install --no-deps --no-build-isolation --config-settings editable_mode=strict --editable . && \
		$(BIN)/python -m compileall -q build && $(LAYOUT) > build/layout.txt; }

# Compiling comes first, or every worker would do it. The tests' build checks bounds, as tests/conftest.py says.
test: install
	NUMBA_BOUNDSCHECK=$${NUMBA_BOUNDSCHECK:-1} $(BIN)/python .ci/compile.py
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(TEST_OPTIONS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy -p rankloom
	$(BIN)/lint-imports

# The last command checks a program with a bug in it, so it must end with findings: exit status 1.
demo: install
	$(BIN)/rankloom run reduce_scatter/birs --topology a3:16 --size 16MiB --trace build/birs.json
	$(BIN)/rankloom check reduce_scatter/birs --topology a3:16
	$(BIN)/rankloom check examples/bugs/birs_ready.py:broken --topology a3:8; test $$? -eq 1

bench: install
	$(BIN)/python benchmarks/run_all.py

clean:
	rm -rf .venv build dist *.egg-info .*_cache .hypothesis
