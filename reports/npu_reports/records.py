"""What a run records: its environment, and one result for each selected test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from npu_reports.outcomes import Outcome

PREFLIGHT_SUITE = "preflight"
FALLBACK_KERNELS = "npu_fallback_kernels"  # a property of a result: kernels that another code generator wrote
NO_SHIPPED_EXPECTATIONS = "no-shipped-expectations"  # a key of a run's configuration
MEMORY_NEEDED = "npu_memory_needed"  # a property of a result: the memory that a large test did not get
TRAIT = "npu_trait."  # begins the name of a property that describes the arithmetic of the device
LEFT_OUT = "left out: it did not fit in --npu-budget"  # the message of such a skipped test, and so a stored format
# Stored JUnit files hold these labels, so they cannot change.
FIGURE_LABELS = {name.replace("_", " "): name for name in ("eager_error", "compiled_error", "difference", "bound")}


def stand_in_label(target: str | None) -> str:
    return "EMULATED" if target == "emulator" else "SIMULATED"


def checked_shard(numbers: Sequence[int]) -> tuple[int, int]:
    if len(numbers) != 2 or not 1 <= numbers[0] <= numbers[1] <= 1_000_000:
        raise ValueError('"shard" must be two numbers I and N, with I from 1 to N.')
    return numbers[0], numbers[1]


class Symptom:
    """The keys of `Result.symptoms`, and the phrases that decide how failures are grouped. They are a stored format."""

    MISMATCH, VALUES, ELEMENTS = "mismatch", "values", "elements"
    INPUTS, OPERATORS, KERNELS = "inputs", "operators", "kernels"  # each is a list
    WRONG_VALUES, WRONG_GRADIENTS, WRONG_ARGUMENT = "wrong values", "wrong gradients", "wrong values in an argument"
    SUBNORMAL = "subnormal numbers are lost"

    @staticmethod
    def joined(phrases: Iterable[str]) -> str:
        return "; ".join(phrases)

    @staticmethod
    def split(text: str) -> list[str]:
        return text.split("; ") if text else []


@dataclass(slots=True)
class CaseFigures:
    """One compared case. Errors are absolute, against the reference, at the element that came nearest to its bound."""

    name: str
    eager_error: float | None = None
    compiled_error: float | None = None
    difference: float | None = None  # between eager and compiled
    bound: float | None = None  # 0 where the result must be exact
    kernels: int | None = None  # generated kernels that ran in the case's pack; None if it was not compiled
    element: str | None = None  # the position and the values of that element, if the case failed there

    def describe(self) -> str:
        labels = FIGURE_LABELS.items()
        return ", ".join(
            [f"{label} {value:.3g}" for label, name in labels if (value := getattr(self, name)) is not None]
        )


@dataclass
class Result:
    """The result of one test. It is one line of the journal, and docs/results-format.md lists its fields."""

    id: str  # canonical: the same in a checkout and in an installed copy
    outcome: Outcome
    duration: float = 0.0
    message: str = ""  # one line: the cause of a failure, the reason for a skip
    details: str = ""  # traceback, worst element, stack of a crash
    output: str = ""  # the end of what a failing test printed
    observed: Outcome | None = None  # what happened, where the outcome is `expected` or `flaky`
    reason: str = ""  # from the expectation that matched
    suite: str | None = None
    operator: str | None = None
    dtype: str | None = None
    backend: str | None = None  # None for a test that compiles nothing
    host: str | None = None
    cards: list[int] = field(default_factory=list)
    cases: list[CaseFigures] = field(default_factory=list)
    kernels: int | None = None  # generated kernels that ran; None if nothing was compiled
    fallbacks: list[str] = field(default_factory=list)  # operators that the device ran on the CPU
    used_device: bool | None = None  # whether the test put anything on the device; None outside upstream mode
    notes: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # from pytest's record_property
    unverified: bool = False  # the test's body has never been executed by this project
    rerun: str = ""  # a shell command
    attachments: list[str] = field(default_factory=list)  # paths relative to the report folder
    xfail: bool = False  # pytest's xfail marker, and not an expectation, made the outcome `expected`
    symptoms: dict[str, str] = field(default_factory=dict)  # of the failed case that `message` describes
    device_seconds: float | None = None  # of the test function, without compiling and the work of the oracle
    warm_up_seconds: float | None = None  # further time of that function, in which it imported or started something
    peak_memory: int | None = None  # bytes on one card, beyond those allocated before and after the function

    @property
    def is_left_out(self) -> bool:
        return self.outcome is Outcome.SKIPPED and self.message == LEFT_OUT

    @property
    def was_not_reached(self) -> bool:
        return self.outcome is Outcome.NOT_RUN or self.is_left_out


@dataclass
class RunInfo:
    """Where and how a run happened."""

    # Always target, chip, torch, torch_npu, cann, backend, level, seed and precision; "none" where one does not apply.
    environment: dict[str, str]
    # What took the place of Ascend hardware or of a backend, in words. Empty on real hardware.
    stand_in: str = ""
    # Whatever else decides the results. A run resumes only under the same environment and configuration.
    configuration: dict[str, str] = field(default_factory=dict)
    shard: tuple[int, int] | None = None
    started: str = ""  # ISO 8601, UTC
    host: str = ""

    @property
    def simulated(self) -> bool:
        return bool(self.stand_in)

    @property
    def stand_in_label(self) -> str:
        return stand_in_label(self.environment.get("target"))

    @property
    def shard_text(self) -> str:
        return "{}/{}".format(*self.shard) if self.shard else ""


@dataclass
class Collection:
    """What the tests of a run were collected from. Empty in a journal of version 1."""

    sources: dict[str, str] = field(default_factory=dict)  # a digest of each file of the tests
    before_sharding: str = ""  # a digest of the selected ids of all shards


@dataclass
class Run:
    """Everything that the journal holds. All reports are made from it."""

    info: RunInfo
    selected: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)
    attempts: dict[str, Result] = field(default_factory=dict)  # first failures whose rerun has not ended
    problems: list[str] = field(default_factory=list)  # these fail the run and belong to no test: a retired card
    notices: list[str] = field(default_factory=list)  # not failures, such as an entry that matched nothing
    finished: bool = False  # the run reached its end, rather than being interrupted or killed
    collection: Collection = field(default_factory=Collection)

    @property
    def is_partial(self) -> bool:
        """Whether a budget left tests out."""
        return any(result.is_left_out for result in self.results.values())

    @property
    def failed(self) -> bool:
        unreached = any(test not in self.results for test in self.selected)
        return bool(self.problems) or unreached or any(result.outcome.fails_run for result in self.results.values())
