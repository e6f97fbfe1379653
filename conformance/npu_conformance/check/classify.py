"""Maps an exception to an outcome. Every check and the plugin use this one function."""

import enum
import traceback

from npu_conformance.errors import CheckFailed, OutsideLimits, TimedOut
from npu_conformance.targets import Target
from npu_conformance.torch_internals.dynamo import why_not_compiled
from npu_reports.outcomes import Outcome


class Side(enum.Enum):
    """What was running when the exception was raised."""

    EAGER = "eager mode"
    COMPILED = "compiled code"
    TEST = "the test"  # its own code, which may call the device


def classify(error: BaseException, side: Side, target: Target) -> Outcome:
    if isinstance(error, CheckFailed):
        return error.outcome
    if isinstance(error, OutsideLimits):
        return Outcome.SKIPPED
    if isinstance(error, TimedOut):
        return Outcome.TIMEOUT
    if side is Side.TEST and not isinstance(error, RuntimeError):  # a device raises no other type
        return Outcome.FAIL
    if target.poisons(error):
        return Outcome.DEVICE_LOST
    if side is Side.COMPILED:
        return Outcome.NOT_COMPILED if why_not_compiled(error) else Outcome.ERROR_COMPILED
    if target.is_unsupported(error) and not (side is Side.TEST and _raised_by_the_test(error)):
        return Outcome.UNSUPPORTED
    return Outcome.ERROR_EAGER if side is Side.EAGER else Outcome.FAIL


def _raised_by_the_test(error: BaseException) -> bool:
    """A test's own `raise NotImplementedError` says nothing about the device."""
    last = traceback.extract_tb(error.__traceback__)[-1:]
    return bool(last and (last[0].line or "").startswith("raise") and last[0].name.startswith("test"))
