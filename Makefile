PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/installed
SOURCES := pyproject.toml README.md $(wildcard setup.py MANIFEST.in) \
           $(shell find larch_relax -type f -not -path '*/__pycache__/*')

# Without cached bytecode, each of the many processes in the tests would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint coverage test-compiled bench clean

demo: $(VENV)
	@mkdir -p build
	$(BIN)/larch-relax assemble fixtures/demo.s -o build/demo.o
	$(BIN)/larch-relax dump -d build/demo.o
	$(BIN)/larch-relax link build/demo.o -o build/demo --report -

test: lint
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

coverage: $(VENV)
	$(BIN)/pytest -n auto --cov --cov-config=tools/coverage.ini $(ARGS)

# Runs in a copy that lacks larch_relax/, so that only the installed wheel can be imported.
test-compiled: build/compiled/installed
	@find build/compiled/lib -path '*/larch_relax/*.so' | grep -q . || \
	  { echo "the wheel was not compiled: is there a C compiler?" >&2; exit 1; }
	rm -rf build/compiled/checkout
	mkdir build/compiled/checkout
	cp -R pyproject.toml README.md docs fixtures tests build/compiled/checkout
	cd build/compiled/checkout && ../bin/pytest -n auto $(ARGS)

bench: build/compiled/installed build/uncompiled/installed
	build/compiled/bin/python -m benchmarks --uncompiled build/uncompiled/bin/larch-relax $(ARGS)

clean:
	rm -rf .venv build

$(VENV): pyproject.toml $(wildcard setup.py)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@

# Each wheel is built from a fresh copy: setuptools would pack what an earlier build left behind.
build/compiled/installed: EXTRAS := [dev]
build/uncompiled/installed: SETTINGS := LARCH_RELAX_COMPILE=0
build/%/installed: $(SOURCES)
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	rm -rf $(@D)/source
	mkdir $(@D)/source
	cp -R $(filter-out larch_relax/%,$(SOURCES)) larch_relax $(@D)/source
	$(SETTINGS) $(@D)/bin/pip install -q --disable-pip-version-check './$(@D)/source$(EXTRAS)'
	touch $@
