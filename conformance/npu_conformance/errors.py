"""How the library says that something is wrong."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from npu_reports.outcomes import Outcome


class SetupError(Exception):
    """The machine or the options are not fit for a run. The message is for the user."""


class CheckFailed(AssertionError):
    """A check found a defect, of the kind that `outcome` names."""

    def __init__(self, outcome: Outcome, message: str) -> None:
        super().__init__(f"{outcome}: {message}")
        self.outcome = outcome


def unknown_choice(what: str, value: str, valid: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones."""
    names = list(dict.fromkeys(valid))
    nearest = difflib.get_close_matches(value.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {value!r}.{hint} Valid: {', '.join(names)}."
