PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.15
FREE_THREADED_PYTHON ?= python3.14t
RUN := .venv/bin/python

.PHONY: demo test test-all test-oldest test-newest test-free-threaded test-wine test-arm lint has-gpu test-gpu test-gpu-quick accuracy compare figures dashboard regressions docs

$(RUN):
	$(PYTHON) -m venv .venv

# Tests and benchmarks use only the torch code of these, so neither their dependencies nor a compiler is needed.
WITHOUT_NEEDS := gsplat==1.5.3 smplx==0.1.28

# One stamp for each set of extras, so that the demo never waits for torch.
.venv/has-core: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable . webencodings
	touch $@

.venv/has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable '.[$*]' $(if $(filter bench,$*),torch==2.13.0)
	$(if $(filter dev bench,$*),$(RUN) -m pip install --quiet --no-deps --only-binary :all: $(WITHOUT_NEEDS))
	touch $@

.PRECIOUS: .venv/has-%

# With FILES="truth.txt estimate.txt", the error of a trajectory; without, a generated scene.
demo: .venv/has-core
	$(RUN) examples/$(if $(FILES),trajectory_error.py $(FILES),demo.py)

test: .venv/has-dev
	$(RUN) -m pytest --quiet --numprocesses=auto --dist=worksteal -m "not slow" $(ARGS)

test-all: .venv/has-dev
	$(RUN) -m pytest --quiet --numprocesses=auto --dist=worksteal $(ARGS)

# What the NumPy tests import. Those that need more are skipped.
TEST_NEEDS := scipy webencodings opencv-python-headless mpmath hypothesis pytest pytest-xdist
NUMPY_TESTS := -m pytest --quiet --numprocesses=auto --dist=worksteal -rfE -m "not (slow or triton or gpu)"
OLDEST_TESTS := njit conformance released arguments forms_of_arguments fuse numpy_and_torch_calls robots take summed \
	normal_equations fitting trajectories
PLATFORM_TESTS := conformance forms_of_arguments fuzz concurrency cache building_the_entry freeing_code njit njit_cache
ARM_TESTS := conformance concurrency njit
tests_named = $(wildcard $(1:%=tests/*/test_%.py))

# Each of these targets has a folder of its own, with the wheel installed. The tests are copied there without the package,
# so that they and their child processes can only import the wheel.
FOLDER = $(CURDIR)/.venv-$(@:test-%=%)
define test_wheel
	mkdir $(FOLDER)/checkout
	tar -c asv_bench/*.py asv_bench/benchmarks call_table docs examples tests README.md pyproject.toml | tar -xC $(FOLDER)/checkout
	cd $(FOLDER)/checkout && export SMALLMAT_CACHE_DIR=$$PWD/cache PYTHONPATH= \
		&& $(1) -m smallmat | grep 'NumPy calls *native entry' \
		&& $(1) examples/demo.py \
		&& $(1) $(NUMPY_TESTS) $(call tests_named,$(2)) $(ARGS)
endef

define install_wheel
	$(1) -m venv --clear $(FOLDER)
	$(FOLDER)/bin/python -m pip wheel --quiet --no-deps --wheel-dir $(FOLDER) .
	$(FOLDER)/bin/python -m pip install --quiet $(FOLDER)/*.whl $(2)
endef

test-oldest:
	$(call install_wheel,$(OLDEST_PYTHON),'numpy==1.26.*' numba==0.61.0 $(TEST_NEEDS))
	$(call test_wheel,$(FOLDER)/bin/python,$(OLDEST_TESTS))

test-newest:
	$(call install_wheel,$(NEWEST_PYTHON),jax $(TEST_NEEDS))
	$(call test_wheel,$(FOLDER)/bin/python,$(PLATFORM_TESTS) xla_versions)

# OpenCV has no wheel for it, so the tests that ask OpenCV are skipped.
test-free-threaded:
	$(FREE_THREADED_PYTHON) -c "import sys; assert not sys._is_gil_enabled()"
	$(call install_wheel,$(FREE_THREADED_PYTHON),$(filter-out opencv%,$(TEST_NEEDS)))
	$(call test_wheel,$(FOLDER)/bin/python,$(PLATFORM_TESTS) many_threads)

test-wine:
	tests/wine/install.sh $(FOLDER) $(PYTHON) $(TEST_NEEDS)
	$(call test_wheel,$(FOLDER)/python,$(PLATFORM_TESTS))

.venv-arm/usr/bin/python: tests/arm/install.sh pyproject.toml
	tests/arm/install.sh .venv-arm $(PYTHON) lxml numpy numba $(TEST_NEEDS)

# LLVM would read the real processor's name from /proc.
test-arm: export NUMBA_CPU_NAME := neoverse-n1
test-arm: export SMALLMAT_CACHE_DIR := $(CURDIR)/.venv-arm/cache
test-arm: export PYTHONDONTWRITEBYTECODE :=
test-arm: .venv-arm/usr/bin/python
	$< -m smallmat | grep 'NumPy calls *native entry'
	$< $(NUMPY_TESTS) $(call tests_named,$(ARM_TESTS)) $(ARGS)

lint: .venv/has-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

# Without a card every test would be skipped, which would look like success.
has-gpu:
	$(PYTHON) -c "import torch; torch.zeros(1, device='cuda')"

# These install nothing: PYTHON must have what smallmat needs, and torch, Triton, OpenCV, mpmath, Hypothesis, pytest and
# pytest-xdist. Only the files that have tests for a GPU are collected, since the others need more.
GPU_TESTS = $(shell grep -rlE '"cuda"|mark.gpu' tests --include='test_*.py' | sort)
# Each process has a CUDA context of its own, and gets 1.5 GB of the card.
GPU_PROCESSES ?= $(shell $(PYTHON) -c "import torch; print(min(16, max(1, torch.cuda.mem_get_info()[0] // 1_500_000_000)))")
GPU_PYTEST = OMP_NUM_THREADS=1 $(PYTHON) -m pytest --quiet --numprocesses=auto --maxprocesses=$(GPU_PROCESSES) --dist=worksteal

test-gpu: has-gpu
	$(GPU_PYTEST) -m gpu $(GPU_TESTS) $(ARGS)
	$(PYTHON) -m asv_bench.compare gpu: --json asv_bench/results/gpu.json

GPU_QUICK := test_values and float32 and (compose or matmul or project or se3 or kinematics or eigh or svd) \
	or summed_gradients or added_by_index or sums_by_group or flow_through or covariance_against or other_origins or runs_of_one or it_is_the_loop \
	or one_kernel or current_stream or graph_capture or each_thread or repeated

test-gpu-quick: has-gpu
	$(GPU_PYTEST) -m "gpu and not slow" -k "$(GPU_QUICK)" $(GPU_TESTS) $(ARGS)

accuracy: .venv/has-dev
	$(RUN) tests/measure_accuracy.py

compare: .venv/has-bench .venv/has-warp
	$(RUN) -m asv_bench.compare $(if $(ONLY),"$(ONLY)")

figures: .venv/has-bench .venv/has-warp
	$(RUN) -m asv_bench.report $(ARGS)

dashboard: .venv/has-bench .venv/has-warp
	cd asv_bench && ../$(RUN) -m asv machine --yes
	cd asv_bench && ../$(RUN) -m asv run --python=same --set-commit-hash=$$(git rev-parse HEAD)
	cd asv_bench && ../$(RUN) -m asv publish
	@echo "View it with: $(RUN) -m http.server --bind 127.0.0.1 --directory asv_bench/html"
	@echo "and open http://127.0.0.1:8000/#/summarylist"

regressions: .venv/has-bench
	$(RUN) -m asv_bench.regressions $(or $(BASE),HEAD~1) $(or $(NEW),HEAD) "$(ONLY)"

docs: .venv/has-docs
	$(RUN) -m mkdocs build --strict
