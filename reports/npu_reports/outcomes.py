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

MEANINGS = {
    Outcome.PASS: "every check held",
    Outcome.WRONG_EAGER: "eager mode gave a result that differs from the CPU reference, with no error",
    Outcome.WRONG_COMPILED: "compiled code gave a result that differs from the CPU reference, with no error",
    Outcome.IMPRECISE: "the error is outside our bound, but inside Ascend's looser standard, --npu-precision=mixed",
    Outcome.INCONCLUSIVE: "the result is inside the tolerance, but a result of zeros would be too",
    Outcome.UNSUPPORTED: "the device says that it does not implement the operator or the dtype",
    Outcome.ERROR_EAGER: "eager mode raised an exception",
    Outcome.ERROR_COMPILED: "the compiler or the compiled code raised an exception",
    Outcome.FAIL: "an assertion failed, or the test's own code raised an exception",
    Outcome.NOT_COMPILED: "Dynamo did not compile the function, so nothing was compared",
    Outcome.CRASH: "the process died",
    Outcome.TIMEOUT: "the test gave no result within its time limit",
    Outcome.DEVICE_LOST: "the process could not use the device after the test",
    Outcome.LEAK: "device memory grew in each repeat of the test",
    Outcome.FLAKY: "the test failed, and then passed when it was run again",
    Outcome.EXPECTED: "the test failed in the way that a list of known failures says",
    Outcome.UNEXPECTED_PASS: "the test is listed as a known failure, but passed",
    Outcome.SKIPPED: "the test was left out, for the reason that it gives",
    Outcome.NOT_RUN: "the test was selected, but the run ended first or its backend could not compile",
}
