# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
# auto, system, bundled, or the prefix of a oneDNN installation
ONEDNN ?= auto

VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PY := $(VENV)/bin/python -P
PIP := $(PY) -m pip install --quiet
BUILD := $(PIP) --no-build-isolation --no-deps --force-reinstall .
SOURCES := meson.build meson.options pyproject.toml tools/locate_dependencies.py \
	$(shell find mkldnn_py -name __pycache__ -prune -o -print)
CONDA := $(CURDIR)/build/conda

.PHONY: demo install test test-large test-system lint bench fusion-table clean

demo: install
	$(PY) examples/demo.py build/demo

install: $(VENV)/installed-$(subst /,_,$(ONEDNN))

test: install $(VENV)/has-test
	$(PY) -m pytest $(ARGS)

test-large: install $(VENV)/has-test $(VENV)/has-bench
	$(PY) -m pytest -m large $(ARGS)

# The same tests against conda-forge's oneDNN 3.12, which needs its own libstdc++.
test-system: build/site-system $(VENV)/has-test
	LD_LIBRARY_PATH=$(CONDA)/lib PYTHONPATH=$(CURDIR)/$< $(PY) -m pytest $(ARGS)

lint: install $(VENV)/has-test
	ruff check .
	ruff format --check --quiet .
	cython-lint $(shell find mkldnn_py -name '*.pyx' -o -name '*.pxd')
	mypy
	cd build && $(PY) -m mypy.stubtest --mypy-config-file ../pyproject.toml --allowlist ../tools/stubtest_allowlist.txt mkldnn_py

bench: install $(VENV)/has-test $(VENV)/has-bench
	$(VENV)/bin/python bench/run.py $(ARGS)

fusion-table: install build/site-system $(VENV)/has-test
	(export PYTHONPATH=tests:tests/graph; $(PY) tests/graph/families.py; \
	 LD_LIBRARY_PATH=$(CONDA)/lib PYTHONPATH=build/site-system:$$PYTHONPATH $(PY) tests/graph/families.py) \
	| $(PY) tools/fusion_table.py

clean:
	rm -rf .venv build dist

$(VENV)/pyvenv.cfg:
	$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-build: pyproject.toml $(VENV)/pyvenv.cfg
	$(PY) tools/list_requirements.py > $@.txt
	$(PIP) -r $@.txt
	touch $@

$(VENV)/has-%: tools/requirements-%.txt $(VENV)/has-build
	$(PIP) -r $<
	touch $@

$(VENV)/installed-$(subst /,_,$(ONEDNN)): $(SOURCES) $(VENV)/has-build
	$(BUILD) -Cbuild-dir=build/default -Csetup-args=-Donednn=$(ONEDNN)
	rm -f $(VENV)/installed-*
	touch $@

$(CONDA)/lib/libdnnl.so.3:
	micromamba create --yes --quiet --prefix $(CONDA) --channel conda-forge 'onednn=3.12=omp*'

build/site-system: $(SOURCES) $(VENV)/has-build | $(CONDA)/lib/libdnnl.so.3
	rm -rf $@
	LD_LIBRARY_PATH=$(CONDA)/lib $(BUILD) --target $@ -Cbuild-dir=build/system -Csetup-args=-Donednn=$(CONDA)

.PRECIOUS: $(VENV)/has-%
