# `make conformance` and `make test` do all their own set-up. ARGS is passed on to pytest.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=
BACKEND ?= ascendc
BIN := $(VENV)/bin
READY := $(VENV)/.ready
LOWEST_TESTS := tests/plugin/test_options.py tests/reports/test_junit_file.py tests/conformance/test_strategies.py

# Looks without importing: importing torch_npu fails on the very machines that need a diagnosis.
HAS_TORCH_NPU := $(shell $(PYTHON) -c "import importlib.util as u; print('yes' * bool(u.find_spec('torch_npu')))")

.PHONY: conformance test lowest lint contract released-wheels clean

ifeq ($(HAS_TORCH_NPU),yes)
# The checkout's conftest.py can load the plugin, so pip runs only if something is missing. It leaves torch alone.
NEEDED := expecttest, hypothesis, junitparser, numpy, packaging, psutil, pytest, xdist
conformance:
	@$(PYTHON) -c "import $(NEEDED)" 2>/dev/null || $(PYTHON) -m pip install --disable-pip-version-check .
	$(PYTHON) -m pytest --npu-target=ascend --npu-backend=$(BACKEND) -n auto $(ARGS)
else
conformance: $(READY)
	@echo "$(PYTHON) has no torch_npu, so this runs on the simulator. It says nothing about Ascend hardware."
	$(BIN)/python -m pytest --npu-target=sim --npu-backend=$(BACKEND) -n auto $(ARGS)
endif

test: $(READY)
	$(BIN)/python -m pytest tests --ignore=tests/contract --ignore=tests/lowest -n auto --maxprocesses=8 --dist=loadfile $(ARGS)

# The plugin with each dependency at the lowest version that pyproject.toml declares.
lowest: $(VENV)/lowest/.ready
	PYTHONPATH=$(abspath $(VENV))/lowest $(BIN)/python -m pytest tests/lowest $(LOWEST_TESTS) -n 2 --dist=loadfile $(ARGS)

$(VENV)/lowest/.ready: $(READY)
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --target $(@D) \
		$$($(BIN)/python tests/lowest/declared_versions.py)
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The released torch_npu wheel, in an environment of its own, over a stand-in for CANN.
contract: $(READY)
	$(BIN)/python -m pytest tests/contract -n 2 --dist=loadfile $(ARGS)

# Two released wheels, one with the defect in legacy loads and one without. Needs micromamba, for their torch.
released-wheels: $(READY)
	$(BIN)/python tests/contract/released_wheels.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt torch -e ".[dev]"
	touch $@

clean:
	rm -rf $(VENV) npu-report .pytest_cache .mypy_cache .ruff_cache .hypothesis
