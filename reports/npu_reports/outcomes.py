"""The one set of outcomes that the terminal, JUnit, the journal, expectations and HTML share."""

import enum


class Outcome(str, enum.Enum):
    PASS = "pass"
    WRONG_EAGER = "wrong-eager"
    WRONG_COMPILED = "wrong-compiled"
    IMPRECISE = "imprecise"
    INCONCLUSIVE = "inconclusive"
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


# A test, or a cell of the page, shows its most severe outcome. Wrong values rank high, so that no error hides one.
_LEAST_SEVERE_FIRST = (
    Outcome.SKIPPED,
    Outcome.PASS,
    Outcome.EXPECTED,
    Outcome.NOT_RUN,
    Outcome.UNEXPECTED_PASS,
    Outcome.FLAKY,
    Outcome.INCONCLUSIVE,
    Outcome.IMPRECISE,
    Outcome.NOT_COMPILED,
    Outcome.UNSUPPORTED,
    Outcome.LEAK,
    Outcome.FAIL,
    Outcome.ERROR_EAGER,
    Outcome.ERROR_COMPILED,
    Outcome.TIMEOUT,
    Outcome.CRASH,
    Outcome.WRONG_EAGER,
    Outcome.WRONG_COMPILED,
    Outcome.DEVICE_LOST,
)
SEVERITY = {outcome: rank for rank, outcome in enumerate(_LEAST_SEVERE_FIRST)}
