# Each target installs what it needs, on Debian or Ubuntu, and says so.
.PHONY: demo test test-cpp test-python test-inductor test-benchmarks test-machine-code test-large test-install \
        wheel test-wheel test-toolchains test-toolchains-quick \
        test-mindspore sanitized-build sanitize sanitize-quick sanitize-gpu fuzz \
        bench bench-cpp bench-python bench-pooling bench-sampling \
        bench-sums bench-sweep bench-models bench-small-steps bench-hunt bench-cliffs \
        bench-first-pass bench-docs repeatability pitfalls docs module lint format configure clean

BUILD := build/dev
PYTHON := .venv/bin/python
MINDSPORE := build/mindspore
SOURCES = $(shell git ls-files '*.cpp' '*.hpp' '*.cu' '*.cuh')

# The environments are installed without bytecode. Unless Python may keep what it compiles, each
# process that a test starts compiles PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

demo: configure
	@cmake --build $(BUILD) --target demo
	@$(BUILD)/examples/demo

test: test-cpp test-python

test-cpp: configure
	@cmake --build $(BUILD) --target tests examples
	@ctest --preset dev

test-python: module
	@scripts/need.sh openmpi-bin
	@$(PYTHON) -m pytest

# Inductor compiles slowly, so `test-python` leaves these out.
test-inductor: module
	@$(PYTHON) -m pytest -m inductor tests/python/pytorch

test-benchmarks: module
	@$(PYTHON) -m pytest -m slow tests/python/cli

# It compiles the float32 pass for sm_89, which takes ten minutes. `test-python` checks a part.
test-machine-code: module
	@$(PYTHON) -m pytest -m 'slow or not slow' tests/python/test_float32_pass.py

test-large: configure
	@cmake --build $(BUILD) --target gridstride_tests
	@GRIDSTRIDE_REQUIRE_GPU=1 $(BUILD)/tests/gridstride_tests --gtest_filter='Large*'

test-install: configure .venv/ready
	@cmake --build $(BUILD) --target gridstride
	@scripts/test-cmake-install.sh $(BUILD)
	@scripts/test-python-install.sh $(PYTHON)

# It takes about 90 minutes of one core. Fewer ARCHITECTURES take less.
ARCHITECTURES := 75-real 80-real 86-real 90-real 100-real 120
PYTHONS := 3.12 3.11
wheel:
	@scripts/wheel.sh '$(ARCHITECTURES)' '$(PYTHONS)'

test-wheel: .venv/ready
	@scripts/test-wheel.sh $(PYTHON)

TOOLCHAINS := oldest clang gcc-13 aarch64 oldest-jax
test-toolchains: module
	@scripts/test-toolchains.sh $(PYTHON) $(TOOLCHAINS)

test-toolchains-quick: configure .venv/ready
	@scripts/test-toolchains.sh $(PYTHON) front-ends

test-mindspore: module $(MINDSPORE)/ready
	@$(MINDSPORE)/bin/python -m pytest -c tests/mindspore/pytest.ini tests/mindspore \
	  python/gridstride/mindspore.py docs/mindspore.md

sanitized-build: configure
	@cmake --preset sanitize > /dev/null
	@cmake --build --preset sanitize

sanitize: sanitized-build
	@ctest --preset sanitize

# All cases take ten minutes or more. This runs a few of each test's, and all of the contract's.
sanitize-quick: sanitized-build
	@GRIDSTRIDE_FEW_CASES=1 ctest --preset sanitize
	@OMP_WAIT_POLICY=passive build/sanitize/tests/gridstride_tests --gtest_brief=1 \
	  --gtest_filter='Contract.*/cpu*:Fuzz.*/cpu*'

# CALLS and SEED choose the calls.
fuzz: configure
	@cmake --preset sanitize > /dev/null
	@cmake --build --preset sanitize --target gridstride_tests
	@GRIDSTRIDE_FUZZ_CALLS=$(or $(CALLS),1000000) GRIDSTRIDE_FUZZ_SEED=$(or $(SEED),0) \
	  OMP_WAIT_POLICY=passive build/sanitize/tests/gridstride_tests --gtest_filter='Fuzz.*/cpu*'

sanitize-gpu: configure
	@cmake --build $(BUILD) --target gridstride_tests
	@scripts/sanitize-gpu.sh $(BUILD)/tests/gridstride_tests

# In turn even under -j, or each would disturb the other's timings.
bench:
	@$(MAKE) --no-print-directory bench-cpp
	@$(MAKE) --no-print-directory bench-python

# OpenBLAS's idle threads would otherwise spin while ours are timed.
bench-cpp: configure
	@cmake --build $(BUILD) --target gridstride_bench
	@OPENBLAS_THREAD_TIMEOUT=4 $(BUILD)/benchmarks/gridstride_bench $(FILTER)

# OPTIONS=--help lists their options, and the other suites.
bench-pooling: SUITES := pooling
bench-sampling: SUITES := sampling
bench-sums: SUITES := sums scatters distributed
bench-sweep: SUITES := sweep
bench-python bench-pooling bench-sampling bench-sums bench-sweep: module
	@PYTHONPATH=python $(PYTHON) benchmarks/run.py $(SUITES) $(OPTIONS) --filter '$(FILTER)'

# It times the float32 pass beside the float64 pass, on this GPU.
bench-first-pass: module
	@for pass in float64 float32; do \
	  GRIDSTRIDE_FIRST_PASS=$$pass PYTHONPATH=python $(PYTHON) benchmarks/run.py calls sums scatters \
	    sampling --filter '$(FILTER)' --json build/$$pass-pass.json > /dev/null || exit; \
	done
	@PYTHONPATH=python $(PYTHON) benchmarks/compare.py build/float64-pass.json build/float32-pass.json \
	  --percent 30

# Three of the models need transformers, which nothing else does.
bench-models: module
	@$(PYTHON) -c 'import transformers' 2> /dev/null || \
	  { echo "Installing transformers into .venv"; $(PYTHON) -m pip install --quiet transformers; }
	@PYTHONPATH=python $(PYTHON) benchmarks/models.py '$(FILTER)' $(OPTIONS)

bench-small-steps: module
	@PYTHONPATH=python $(PYTHON) benchmarks/small_steps.py '$(FILTER)' $(OPTIONS)

bench-cliffs: LIST := --cliffs
bench-hunt bench-cliffs: module
	@PYTHONPATH=python $(PYTHON) benchmarks/hunt.py '$(FILTER)' $(LIST) $(OPTIONS)

# It tries PyTorch's operators on the GPU, and rewrites the list in docs/pytorch.md.
repeatability: module
	@PYTHONPATH=python $(PYTHON) benchmarks/repeatability.py --device cuda \
	  --json benchmarks/results/repeatability.json
	@PYTHONPATH=python $(PYTHON) benchmarks/update_docs.py

# It fills the tables in docs/ from benchmarks/results.
bench-docs: module
	@PYTHONPATH=python $(PYTHON) benchmarks/update_docs.py

# It writes the two reference pages in docs/ from the docstrings and the headers' comments.
docs: .venv/ready
	@$(PYTHON) scripts/reference.py

pitfalls: configure .venv/ready
	@cmake --build $(BUILD) --target pitfalls
	@$(PYTHON) examples/pitfalls/machine_code.py
	@for name in division new_memory read_after_add vector_add; do echo; $(BUILD)/examples/$$name || exit; done

lint: configure .venv/ready
	@scripts/need.sh clang-format
	clang-format --dry-run --Werror $(SOURCES)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	scripts/tidy.sh $(PYTHON)

format: .venv/ready
	@scripts/need.sh clang-format
	clang-format -i $(SOURCES)
	.venv/bin/ruff format

# The Python module, beside the package's sources.
module: configure .venv/ready
	@cmake --preset dev -DGRIDSTRIDE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(PYTHON) > /dev/null
	@cmake --build $(BUILD) --target _native

configure:
	@scripts/need.sh g++ cmake ninja-build libhwy-dev libgtest-dev libmpfr-dev libopenblas-dev \
	  libopenmpi-dev openmpi-bin
	@test -f $(BUILD)/build.ninja || cmake --preset dev

.venv/ready: requirements-dev.txt
	@scripts/make-venv.sh
	@touch $@

# From .venv's Python, so that one module serves both.
$(MINDSPORE)/ready: tests/mindspore/requirements.txt | .venv/ready
	@echo "Installing $< into $(MINDSPORE) (0.8 GB to download, 2.7 GB on disk)"
	@$(PYTHON) -m venv $(MINDSPORE)
	@$(MINDSPORE)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@

clean:
	rm -rf build dist .venv python/gridstride/*.so
