PYTHON ?= python3
RUN := .venv/bin/python

.PHONY: demo test test-all lint test-gpu compare figures dashboard regressions docs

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

lint: .venv/has-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

# Installs nothing: PYTHON must have torch, Triton, Numba, SciPy, OpenCV, mpmath, Hypothesis and pytest.
test-gpu:
	$(PYTHON) -m pytest --quiet -m gpu $(ARGS)
	$(PYTHON) -m asv_bench.compare gpu: --json asv_bench/results/gpu.json

compare: .venv/has-bench
	$(RUN) -m asv_bench.compare $(if $(ONLY),"$(ONLY)")

figures: .venv/has-bench
	$(RUN) -m asv_bench.report

dashboard: .venv/has-bench
	cd asv_bench && ../$(RUN) -m asv machine --yes
	cd asv_bench && ../$(RUN) -m asv run --python=same --set-commit-hash=$$(git rev-parse HEAD)
	cd asv_bench && ../$(RUN) -m asv publish
	@echo "View it with: $(RUN) -m http.server --bind 127.0.0.1 --directory asv_bench/html"
	@echo "and open http://127.0.0.1:8000/#/summarylist"

regressions: .venv/has-bench
	$(RUN) -m asv_bench.regressions $(or $(BASE),HEAD~1) $(or $(NEW),HEAD) "$(ONLY)"

docs: .venv/has-docs
	$(RUN) -m mkdocs build --strict
