"""The library's exceptions, and helpers for their messages."""

import contextlib
import difflib
import re
import unittest
from collections.abc import Iterable

from npu_reports.outcomes import Outcome

# As in `EZ1001: reason`, `EZ9999[PID: 7] ...` and `... AclNN_Parameter_Error(EZ1001): reason`.
CANN_ERROR_ID = re.compile(r"\b(E[A-Z\d]\d{4})(?=\)?:|\[|  )")
_BEFORE_A_REASON = re.compile(r"(?:[):\s]+|\[PID: ?\d+\]|\d{4}-\d\d-\d\d-[\d:.]+)*")


class SetupError(Exception):
    """The machine or the options do not allow a run. The message is for the user."""


class OptionError(SetupError):
    """A SetupError that another card or another process would not fix."""


class CheckFailed(AssertionError):
    """A check found a defect, of the kind that `outcome` names."""

    def __init__(self, outcome: Outcome, summary: str, details: Iterable[str] = ()) -> None:
        self.outcome, self.summary, self.details = outcome, summary, tuple(details)
        super().__init__("\n  ".join([f"{outcome}: {summary}", *self.details]))


class CaseRaised(Exception):
    """The code of a case raised the exception that is the cause of this one. The harness's own are never wrapped."""


class _CaseCode(contextlib.AbstractContextManager[None]):
    """Not a generator, whose frame would form a cycle with the error and keep the caller's tensors alive."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, CheckFailed):
            raise CaseRaised from error


def case_code() -> contextlib.AbstractContextManager[None]:
    return _CaseCode()


class TimedOut(BaseException):
    """A test reached its time limit. It is not an Exception, so neither the test nor a check catches it."""


class OutsideLimits(unittest.SkipTest):
    """Every case is outside a documented limit of the target, so none was run."""


class NotEmulated(OutsideLimits):
    """The emulator could not do a part of this call, so its result says nothing about torch_npu."""


def unknown_choice(what: str, value: str, valid: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones."""
    names = list(dict.fromkeys(valid))
    nearest = difflib.get_close_matches(value.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {value!r}.{hint} Valid: {', '.join(names)}."


def with_root_cause(error: BaseException) -> str:
    """The first line of an error and of its root cause. Compilers wrap a real error in several of their own."""
    root, seen = error, {id(error)}
    while (inner := root.__cause__ or root.__context__) and id(inner) not in seen:
        root = inner
        seen.add(id(root))
    outer, cause = first_line(error), first_line(root)
    return outer if cause.partition(": ")[2] in outer else f"{outer} (caused by {cause})"


def first_line(error: BaseException | None) -> str:
    """The type and the first line of an error. CANN gives its reason some lines later, so that is added."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    said = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])  # "backend='inductor' raised:"
    said = said[:300]
    if (reason := _cann_reason(lines)) and reason[1] not in said:
        said += f" ({reason[0]}: {reason[1][:300]})"
    return f"{type(error).__name__}: {said}" if said else type(error).__name__


def _cann_reason(lines: list[str]) -> tuple[str, str] | None:
    """The first error id that has words of its own, and those words."""
    for line in lines:
        if ids := list(CANN_ERROR_ID.finditer(line)):
            words = _BEFORE_A_REASON.sub("", line[ids[-1].end() :], count=1)
            if words and not words.startswith("Inner Error"):
                return ids[-1][1], words
    return None
