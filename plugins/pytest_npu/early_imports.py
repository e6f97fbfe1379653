"""Lets a conftest file import torch_npu on the emulator. Such a file is loaded long before the device starts."""

import pytest

from npu_conformance.errors import SetupError
from npu_conformance.targets import make_target
from pytest_npu import options
from pytest_npu.settings import chosen_machine


def prepare_imports(config: pytest.Config) -> None:
    given = config.known_args_namespace
    target, shape = chosen_machine(config)
    # The doctor reports a failure itself, and with --tx this machine may run no test.
    if target != "emulator" or options.flag(config, "doctor") or given.help or getattr(given, "tx", None):
        return
    try:
        make_target(target, shape).prepare_imports()
    except SetupError as error:
        raise pytest.UsageError(f"The emulator target is not usable.\n{error}") from error
