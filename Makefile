# `make conformance` and `make test` do all their own set-up. ARGS is passed on to pytest.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=
# By default the cards if this machine has any, else the emulator, else the simulator.
TARGET ?=
BACKEND ?= ascendc
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := $(VENV)/bin
READY := $(VENV)/.ready
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOWEST_TESTS := tests/plugin/test_options.py tests/reports/test_junit_file.py tests/conformance/test_strategies.py

# Looks without importing: importing torch_npu fails on the very machines that need a diagnosis.
HAS_TORCH_NPU := $(shell $(PYTHON) -c "import importlib.util as u; print('yes' * bool(u.find_spec('torch_npu')))")
HAS_CARD := $(wildcard /dev/davinci[0-9]* /usr/local/Ascend/driver /sys/module/drv_davinci_intf_host)
# The Triton backends need more of the emulator than the others do.
PROBED := $(if $(findstring triton,$(BACKEND)),--backend=triton)

# The tests start hundreds of processes, and each would compile the sources and rewrite their assertions again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: conformance dependencies test lowest lint contract released-wheels clean

ifeq ($(HAS_TORCH_NPU),yes)
RUNNER := $(PYTHON)
# The checkout's conftest.py can load the plugin, so pip runs only if something is missing or too old. It leaves torch alone.
NEEDED := import defusedxml, expecttest, filelock, hypothesis, msgspec, numpy, packaging, psutil, yaml; from junitparser import SystemErr; \
	from pytest import version_tuple; assert version_tuple >= (8, 2); from xdist.workermanage import parse_tx_spec_config
dependencies:
	@$(PYTHON) -c "$(NEEDED)" 2>/dev/null || $(PYTHON) -m pip install --disable-pip-version-check .
else
RUNNER := $(BIN)/python
dependencies: $(READY)
endif

conformance: dependencies
	@target='$(or $(TARGET),$(if $(findstring --npu-wheel,$(ARGS)),emulator),$(if $(HAS_CARD),ascend))'; \
	if [ -z "$$target" ]; then \
		if PYTHONPATH=plugins$${PYTHONPATH:+:$$PYTHONPATH} $(RUNNER) -m npu_emulator $(PROBED); then target=emulator; else \
			echo "The emulator cannot run here, for the reason above. This runs on the simulator, which tests no torch_npu."; \
			target=sim; export TORCH_DEVICE_BACKEND_AUTOLOAD=0; \
		fi; \
	fi; \
	set -x; $(RUNNER) -m pytest --npu-target=$$target --npu-backend=$(BACKEND) -n auto $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest tests --ignore=tests/contract --ignore=tests/lowest -n auto --maxprocesses=8 --dist=loadfile $(ARGS)

# The plugin with each dependency at the lowest version that pyproject.toml declares.
lowest: $(VENV)/lowest/.ready
	PYTHONPATH=$(abspath $(VENV))/lowest $(BIN)/python -m pytest tests/lowest $(LOWEST_TESTS) -n 2 --dist=loadfile $(ARGS)

$(VENV)/lowest/.ready: $(READY)
	rm -rf $(@D)
	$(PIP) --no-warn-conflicts --target $(@D) $$($(BIN)/python tests/lowest/declared_versions.py)
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The released torch_npu wheel on the emulator: as the `emulator` target, and as an installation that `ascend` finds.
contract: $(READY)
	$(BIN)/python -m pytest tests/contract -n 2 --dist=loadfile $(ARGS)

# Two released wheels, one with the defect in legacy loads and one without. Needs micromamba, for their torch.
released-wheels: $(READY)
	$(BIN)/python tests/contract/released_wheels.py

# torch_npu needs the CPU build of torch, and pip's usual index has a CUDA build.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) --no-deps --retries 0 --timeout 10 --index-url $(TORCH_INDEX) -c constraints.txt torch \
		|| echo "No CPU build of torch came from $(TORCH_INDEX), so pip takes the one that it finds elsewhere."
	$(PIP) -c constraints.txt torch -e ".[dev]"
	touch $@

clean:
	rm -rf $(VENV) npu-report .pytest_cache .mypy_cache .ruff_cache .hypothesis
