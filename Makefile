PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PACKAGES := app engine resources schema

.PHONY: run test quick check bench fuzz fuzz-armnn screenshots clean

run: $(VENV)/.installed-onnxruntime
	@$(BIN)/python scripts/system_packages.py run
	$(BIN)/atrous $(if $(MODEL),"$(MODEL)")

test: $(VENV)/.installed-test
	@$(BIN)/python scripts/system_packages.py test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

quick:
	$(MAKE) test ARGS='--quick $(ARGS)'

check: $(VENV)/.installed-check build/typing/atrous
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/typing && $(BIN)/mypy --config-file ../../pyproject.toml -p atrous
	cd build/typing && $(BIN)/lint-imports --no-logo ../../pyproject.toml

bench: $(VENV)/.installed-bench
	@$(BIN)/python scripts/system_packages.py test
	cd tests && $(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.installed-test
	$(BIN)/python scripts/fuzz_conversions.py $(ARGS)

fuzz-armnn: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python scripts/fuzz_armnn.py $(ARGS)

screenshots: $(VENV)/.installed-test
	@$(BIN)/python scripts/system_packages.py test
	xvfb-run --auto-servernum --server-args="-screen 0 1920x1080x24" $(BIN)/python scripts/screenshots.py

clean:
	rm -rf $(VENV) build *.egg-info

# One stamp for each extra, so that a target installs only what it needs.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) scripts/system_packages.py venv
	$(PYTHON) -m venv $(VENV)

# mypy and import-linter cannot follow setuptools' mapping of folders to packages.
build/typing/atrous:
	mkdir -p $@
	touch $@/__init__.py
	for package in $(PACKAGES); do ln -s ../../../$$package $@/$$package; done
