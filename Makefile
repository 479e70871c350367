# make ops | demo | test | bench | results [STACK=m40] [CUDA_ARCHS=75,90] [NVCC=path|none]
PYTHON ?= $(if $(shell command -v python),python,python3)
STACK ?= default
# Arguments of pytest. The M40 stack runs the op and layer tests and short jobs.
TESTS ?= $(if $(filter m40,$(STACK)),tests/ops tests/layers tests/test_m40.py tests/test_lite.py,tests)
ifdef CUDA_ARCHS
export POINTMTL_CUDA_ARCHS = $(CUDA_ARCHS)
endif
ifneq ($(shell $(PYTHON) -c 'import sys; print(sys.version_info >= (3, 11))'),True)
$(error pointmtl_tf needs Python 3.14, or 3.11 for the M40, as `$(PYTHON)`; name another with PYTHON=...)
endif
BOOTSTRAP = $(PYTHON) -m pointmtl_tf.bootstrap --stack=$(STACK)
RUN := "$(shell $(BOOTSTRAP) python)"

.NOTPARALLEL:
.PHONY: ops demo test bench results

ops:
	@$(BOOTSTRAP) setup
	@$(BOOTSTRAP) check-active

demo:
	@$(BOOTSTRAP) setup
	$(RUN) experiments/s3dis_area5.py --sample --lambda_sic=0.6

test:
	@$(BOOTSTRAP) setup --extras test
ifeq ($(STACK),default)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	$(RUN) -c 'from importlinter import cli; cli.lint_imports_command()'
	TF_CPP_MIN_LOG_LEVEL=3 $(RUN) tests/ops/native/sanitize.py
endif
	$(RUN) -m pytest -n 2 --dist loadfile $(TESTS)

bench:
	@$(BOOTSTRAP) setup --extras bench
	$(RUN) benchmarks/ops.py
	$(RUN) benchmarks/steps.py
	$(RUN) benchmarks/commands.py
	$(RUN) benchmarks/sizes.py
	$(RUN) benchmarks/prepare.py

results:
	@$(BOOTSTRAP) setup
	$(RUN) benchmarks/accuracy.py --minutes=9
