"""The pytest plugin of faults.py. It repeats a fault's tests with the fault planted, until one of them fails."""

import contextlib
import fnmatch
import json
import os
from pathlib import Path

import pytest

PLAN = json.loads(os.environ["FAULT_PLAN"])  # fault -> patterns of the names of its tests
CAUGHT = Path(os.environ["FAULTS_CAUGHT"])  # a folder, with a file for each fault that has failed a test


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc):
    yield
    if metafunc.module.__name__ == "pytest_npu.preflight":
        return
    # Only the few matching calls are multiplied, which pytest's public parametrize cannot do.
    calls, planted = metafunc._calls, []
    file = metafunc.definition.path.stem.removeprefix("test_")
    name = f"{file}::{metafunc.function.__name__}"
    for fault, patterns in PLAN.items():
        patterns = [each.replace("[", "[[]") for each in patterns if fnmatch.fnmatch(name, each.partition("[")[0])]
        if not patterns:
            continue
        metafunc._calls = [call for call in calls if any(_matches(f"{name}[{call.id}]", each) for each in patterns)]
        if metafunc._calls or not calls:
            metafunc.parametrize("fault", [fault], indirect=True, ids=[f"under {fault}"])
            planted += metafunc._calls
    metafunc._calls = planted or calls[:1]


def _matches(name, pattern):
    return "[" not in pattern or fnmatch.fnmatchcase(name, pattern)


def _fault_of(item):
    return item.callspec.params.get("fault") if hasattr(item, "callspec") else None


def pytest_collection_modifyitems(items):
    items[:] = filter(_fault_of, items)


def pytest_runtest_setup(item):
    if (CAUGHT / str(_fault_of(item))).exists():
        pytest.skip("caught already")


def pytest_runtest_makereport(item, call):
    if call.when == "call" and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
        (CAUGHT / str(_fault_of(item))).touch()


@pytest.fixture(autouse=True)
def fault(request, npu_device):
    import torch

    from npu_sim import SimulatorError
    from npu_sim.faults import planted

    with contextlib.ExitStack() as stack:
        if hasattr(request, "param"):
            stack.enter_context(contextlib.suppress(SimulatorError))  # it need not fire in every test
            for context in (planted(request.param), torch.npu.device(npu_device), torch.npu.current_stream()):
                stack.enter_context(context)
        yield
