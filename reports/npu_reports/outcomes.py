"""The one set of outcomes that the terminal, JUnit, the journal, expectations and HTML share."""

from __future__ import annotations

import enum


class Outcome(str, enum.Enum):
    PASS = "pass"
    WRONG_EAGER = "wrong-eager"
    WRONG_COMPILED = "wrong-compiled"
    IMPRECISE = "imprecise"
    UNSUPPORTED = "unsupported"
    ERROR_EAGER = "error-eager"
    ERROR_COMPILED = "error-compiled"
    FAIL = "fail"
    NOT_COMPILED = "not-compiled"
    CRASH = "crash"
    TIMEOUT = "timeout"
    DEVICE_LOST = "device-lost"
    LEAK = "leak"
    FLAKY = "flaky"
    EXPECTED = "expected"
    UNEXPECTED_PASS = "unexpected-pass"
    SKIPPED = "skipped"
    NOT_RUN = "not-run"

    def __str__(self) -> str:
        return self.value

    @property
    def fails_run(self) -> bool:
        return self not in (Outcome.PASS, Outcome.EXPECTED, Outcome.SKIPPED)
