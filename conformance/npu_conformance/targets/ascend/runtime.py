"""Loading torch_npu, and asking it and CANN about the machine."""

import ctypes
import importlib
import importlib.util
import os
import sys
from typing import Any

from npu_conformance.errors import SetupError
from npu_conformance.targets.ascend.installation import diagnosis, visibility
from npu_conformance.targets.ascend.installation.wheel import Wheel
from npu_conformance.targets.torch_build import torch_build, torch_version

# A library that only imitates CANN exports this function, which returns a description of it.
_STAND_IN_MARKER = "pytestNpuStandIn"


def load() -> Any:
    """Import torch_npu and return `torch.npu`, or raise SetupError with a diagnosis. Initialises no card."""
    if "torch_npu" not in sys.modules:
        wheel = Wheel.installed()
        if wheel is None:
            raise SetupError(diagnosis.not_installed(torch_version()))
        # Found out beforehand, because with the wrong torch the import can abort the process.
        if problem := diagnosis.other_torch(torch_version(), wheel.version) or diagnosis.other_build(torch_build()):
            raise SetupError(problem)
    try:
        # torch first: older wheels leave autoloading off, for child processes too, when they are imported before it.
        importlib.import_module("torch")
        return importlib.import_module("torch_npu").npu
    except Exception as error:  # the wheel raises plain Exception for a bad CANN folder
        raise SetupError(diagnosis.failed_import(error, torch_version())) from error


def find_cards(npu: Any) -> tuple[list[int], str | None]:
    """The visible cards, and what is wrong with the visibility list. Call it before any card is initialised."""
    value = os.environ.get(visibility.VARIABLE)
    count = npu.device_count()
    if value is None:
        return list(range(count)), None
    # The count comes from the driver, and the variable is applied to it afresh at each call.
    del os.environ[visibility.VARIABLE]
    try:
        installed = npu.device_count()
    finally:
        os.environ[visibility.VARIABLE] = value
    cards = visibility.visible_cards(value, installed)
    if len(cards) != count:
        # The driver did not answer, so both counts are the runtime's, which has already applied the variable.
        return visibility.listed_cards(value)[:count], None
    return cards, visibility.visibility_problem(value, installed)


def cann_version(npu: Any) -> str:
    import torch

    ask_runtime = getattr(npu.utils, "get_cann_version", None)
    return str((ask_runtime and ask_runtime("CANN")) or getattr(torch.version, "cann", None) or "not known")


def stand_in() -> str:
    """How the loaded runtime describes itself if it is not CANN, else the empty string."""
    try:
        describe = ctypes.CDLL("libascendcl.so", mode=os.RTLD_NOLOAD)[_STAND_IN_MARKER]
    except (OSError, AttributeError):
        return ""
    describe.restype = ctypes.c_char_p
    return str(describe().decode())
