PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
RUN := .venv/bin/python

.PHONY: demo test test-all test-oldest test-arm lint has-gpu test-gpu test-gpu-quick accuracy compare figures dashboard regressions docs

$(RUN):
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that the demo never waits for torch.
.venv/has-core: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable '.[$*]' $(if $(filter bench,$*),torch==2.13.0)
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
TEST_NEEDS := scipy opencv-python-headless mpmath hypothesis pytest pytest-xdist
NUMPY_TESTS := -m pytest --quiet --numprocesses=auto --dist=worksteal -rfE -m "not (slow or triton or gpu)"
OLDEST_TESTS := njit conformance released arguments forms_of_arguments fuse numpy_and_torch_calls robots take summed \
	normal_equations fitting
ARM_TESTS := conformance concurrency njit
tests_named = $(wildcard $(1:%=tests/*/test_%.py))

# The tests are copied without the package, so that they and their child processes can only import the wheel.
test-oldest:
	$(OLDEST_PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/python -m pip wheel --quiet --no-deps --wheel-dir .venv-oldest .
	.venv-oldest/bin/python -m pip install --quiet .venv-oldest/*.whl 'numpy==1.26.*' numba==0.61.0 $(TEST_NEEDS)
	mkdir .venv-oldest/checkout
	tar -c asv_bench/*.py asv_bench/benchmarks call_table docs examples tests README.md pyproject.toml | tar -xC .venv-oldest/checkout
	cd .venv-oldest/checkout && export SMALLMAT_CACHE_DIR=$$PWD/cache PYTHONPATH= \
		&& ../bin/python -m smallmat | grep 'NumPy calls *native entry' \
		&& ../bin/python examples/demo.py \
		&& ../bin/python $(NUMPY_TESTS) $(call tests_named,$(OLDEST_TESTS)) $(ARGS)

.venv-arm/usr/bin/python: tests/arm/install.sh pyproject.toml
	tests/arm/install.sh .venv-arm $(PYTHON) numpy numba $(TEST_NEEDS)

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

# These install nothing: PYTHON must have torch, Triton, Numba, SciPy, OpenCV, mpmath, Hypothesis and pytest.
test-gpu: has-gpu
	$(PYTHON) -m pytest --quiet -m gpu $(ARGS)
	$(PYTHON) -m asv_bench.compare gpu: --json asv_bench/results/gpu.json

GPU_QUICK := test_values and float32 and (compose or matmul or project or se3 or kinematics or eigh or svd) \
	or summed_gradients or added_by_index or sums_by_group or flow_through or covariance_against or pinocchios \
	or one_kernel or current_stream or graph_capture or each_thread or repeated

test-gpu-quick: has-gpu
	$(PYTHON) -m pytest --quiet -m "gpu and not slow" -k "$(GPU_QUICK)" \
		$(call tests_named,gpu conformance take summed normal_equations fitting robots) $(ARGS)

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
