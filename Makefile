# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
# auto, system, bundled, or the prefix of a oneDNN installation
ONEDNN ?= auto
FUZZ_SECONDS ?= 600

VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PY := $(VENV)/bin/python -P
PIP := $(PY) -m pip install --quiet
BUILD := $(PIP) --no-build-isolation --no-deps --force-reinstall .
SOURCES := meson.build meson.options pyproject.toml tools/locate_dependencies.py \
	$(shell find mkldnn_py -name __pycache__ -prune -o -print)
PYTEST = --numprocesses=2 --dist=worksteal --basetemp=build/tmp-$@ -o cache_dir=build/cache-$@
CONDA := $(CURDIR)/build/conda
# These spend their time in Python, or in processes of their own.
PYTHON_TESTS := cli test_docs.py test_instruction_sets.py safety/test_limits.py engine/test_pool.py \
	$(addprefix network/test_,decoders.py onnx_nodes.py real_exports.py serving.py sessions.py) \
	$(addprefix pytorch/,test_export.py test_export_sizes.py backend/test_backend.py backend/test_cliffs.py)
OWN_CODE_TESTS := $(PYTHON_TESTS) engine network safety/test_parsers.py
UNSANITIZED_TESTS := $(PYTHON_TESTS) graph/test_graph_properties.py pytorch/backend/test_numerics.py

# Two processes share the cores, so the idle threads of torch and oneDNN must sleep and not spin.
test test-system sanitize: export OMP_WAIT_POLICY := passive

.PHONY: demo install test-builds test test-large test-system sanitize lint fuzz dist test-dist bench fusion-table clean

demo: install $(VENV)/has-demo
	$(PY) examples/demo.py build/demo

install: $(VENV)/installed-$(subst /,_,$(ONEDNN))

test-builds: $(VENV)/has-test build/site-sanitize install build/site-system

test: install $(VENV)/has-test
	$(PY) -m pytest $(PYTEST) $(ARGS)

test-large: install $(VENV)/has-test $(VENV)/has-libraries
	$(PY) -m pytest -m large $(ARGS)

# The tests whose outcome can depend on oneDNN's version, against conda-forge's 3.12, which needs its own libstdc++.
test-system: build/site-system $(VENV)/has-test
	PYTEST_ADDOPTS="$(addprefix --ignore=tests/,$(OWN_CODE_TESTS))" \
	LD_LIBRARY_PATH=$(CONDA)/lib PYTHONPATH=$(CURDIR)/$< $(PY) -m pytest $(PYTEST) --hypothesis-profile=brief $(ARGS)

# Without the tests that spend their time in Python, in oneDNN, or in processes of their own.
sanitize: build/site-sanitize $(VENV)/has-test
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2 UBSAN_OPTIONS=halt_on_error=1 \
	PYTHONPATH=$(CURDIR)/$< $(PY) -m pytest $(PYTEST) --hypothesis-profile=brief --capture=sys \
		$(addprefix --ignore=tests/,$(UNSANITIZED_TESTS)) $(ARGS)

fuzz: install $(VENV)/has-fuzz
	for parser in artifact record plan layout network program; do \
		$(PY) tests/safety/parsers.py $$parser -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=build/ || exit; done

# From the last commit.
dist: $(VENV)/has-dist
	rm -rf dist
	$(PY) -m build

test-dist: dist $(VENV)/has-test
	tools/check_dist.sh $(VENV)/bin/python $(VENV)/lib/python3*/site-packages

lint: install $(VENV)/has-test
	ruff check .
	ruff format --check --quiet .
	cython-lint $(shell find mkldnn_py -name '*.pyx' -o -name '*.pxd')
	clang-format --dry-run --Werror $(shell find mkldnn_py bench tests -name '*.cpp' -o -name '*.h')
	mypy
	cd build && $(PY) -m mypy.stubtest --mypy-config-file ../pyproject.toml --allowlist ../tools/stubtest_allowlist.txt mkldnn_py

bench: install $(VENV)/has-test $(VENV)/has-peers $(VENV)/has-libraries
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

# Without their dependencies, as one of those sends telemetry.
$(VENV)/has-peers $(VENV)/has-libraries: $(VENV)/has-%: tools/requirements-%.txt $(VENV)/has-build
	$(PIP) --no-deps -r $<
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

# In the folder of the default build, so that only what uses oneDNN is compiled again.
build/site-system: $(SOURCES) $(VENV)/has-build | install $(CONDA)/lib/libdnnl.so.3
	rm -rf $@
	LD_LIBRARY_PATH=$(CONDA)/lib $(BUILD) --target $@ -Cbuild-dir=build/default -Csetup-args=-Donednn=$(CONDA)

build/site-sanitize: $(SOURCES) $(VENV)/has-build
	rm -rf $@
	$(BUILD) --target $@ -Cbuild-dir=build/sanitize -Csetup-args=-Donednn=$(ONEDNN) -Csetup-args=-Doptimization=0 \
		-Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Db_lundef=false

.PRECIOUS: $(VENV)/has-%
