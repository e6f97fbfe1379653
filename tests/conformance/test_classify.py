import pytest

from npu_conformance.check.classify import Side, classify
from npu_conformance.errors import CheckFailed, NotEmulated, TimedOut
from npu_conformance.targets import make_target
from npu_reports.outcomes import Outcome


@pytest.mark.parametrize(
    ("error", "eager", "compiled", "test"),
    [
        (RuntimeError("no"), "error-eager", "error-compiled", "fail"),
        (NotImplementedError("not implemented for DT_DOUBLE"), "unsupported", "error-compiled", "unsupported"),
        (RuntimeError("The process exits for this inner error"), "device-lost", "device-lost", "device-lost"),
        (AssertionError("The process exits for this inner error"), "device-lost", "device-lost", "fail"),
        (CheckFailed(Outcome.IMPRECISE, "off"), "imprecise", "imprecise", "imprecise"),
        (NotEmulated("a gap"), "skipped", "skipped", "skipped"),
        (TimedOut("late"), "timeout", "timeout", "timeout"),
    ],
)
def test_the_outcome_of_an_exception_on_each_side(error, eager, compiled, test):
    assert [classify(error, side, make_target("ascend", {})) for side in Side] == [eager, compiled, test]
