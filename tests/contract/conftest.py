"""The contract tests run the released torch_npu wheel, in an environment of its own, on the emulator's runtime."""

import os
from contextlib import closing

import pytest
from forks import ForkServer
from stand_in import StandIn

_SETTINGS = (
    "ASCEND_",
    "NPU_EMULATOR_",
    "STAND_IN_",
    "TASK_QUEUE_",
    "TORCH_NPU_",
    "TORCHINDUCTOR_NPU_",
    "TORCH_DEVICE_",
    "PYTEST_XDIST_",
)


@pytest.fixture(scope="session")
def stand_in():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(_SETTINGS)]:
            patch.delenv(name)
        patch.delenv("CI", raising=False)  # three of the wheel's backends do not load under it
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # nothing gets as far as needing a pool of compilers
        yield StandIn.create()


@pytest.fixture(scope="session")
def on_wheel(stand_in, tmp_path_factory):
    """`on_wheel(function, *arguments, VARIABLE=value)` calls the function in a new process that has torch_npu."""
    with closing(ForkServer(stand_in, tmp_path_factory.mktemp("forks"))) as server:
        yield server
