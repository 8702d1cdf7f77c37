# Every target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
JS_READY := node_modules/.installed

.PHONY: demo cluster quick test test-wine lint lint-js bench stubs clean

demo: $(READY)
	@echo "For the command rbnb in another terminal: . $(CURDIR)/$(BIN)/activate"
	@$(BIN)/rbnb demo $(ARGS)

cluster: $(READY)
	@echo "For the command rbnb in another terminal: . $(CURDIR)/$(BIN)/activate"
	@$(BIN)/python -m tools.cluster $(ARGS)

# Tests start hundreds of processes. These should neither compile rbnb nor spin up NumPy's threads.
# They often wait for a process or a timer, so it takes four at a time to keep two cores busy.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=4 --dist=loadfile \
	--no-loadscope-reorder -p tests.speedups -o tmp_path_retention_policy=failed
CORE_TESTS := $(addprefix tests/,model system wire config formats store server client promises)

# The core's tests, in under a minute. tests/tiers.py says which of them are left out.
quick: $(READY)
	$(PYTEST) --quick $(CORE_TESTS) $(ARGS)

test: $(READY)
	@$(BIN)/python -m compileall -q rbnb tools
	$(PYTEST) $(ARGS)

# The client and the commands with a Windows Python. It needs wine and micromamba, so CI leaves it out.
test-wine: $(READY)
	$(BIN)/python -m tools.wine $(ARGS)

lint: $(READY) lint-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/stubs.py --check

lint-js: $(JS_READY)
	node_modules/.bin/eslint --max-warnings=0 rbnb/web/page clients/node

bench: $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	@$(BIN)/python -m compileall -q rbnb
	$(BIN)/pytest benchmarks --timeout=1800 --benchmark-quiet --benchmark-json=bench.json $(ARGS)

stubs: $(READY)
	$(BIN)/python tools/stubs.py

clean:
	rm -rf .venv .venv-stubs .wine node_modules

$(JS_READY): package.json package-lock.json
	@command -v npm >/dev/null || { echo "Linting the JavaScript needs npm and Node 18.18 or later. On Debian: apt install npm" >&2; exit 1; }
	npm ci --include=dev --ignore-scripts --no-audit --no-fund
	@touch $@

# The pip that comes with Python resolves slowly, so it is upgraded first.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rbnb needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
