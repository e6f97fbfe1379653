"""What one failed test says about its cause: in its symptoms, its message and its labels."""

import re
from functools import cached_property

from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Symptom
from npu_reports.utils.text import one_line
from npu_reports.verdict import actual_outcome

# What a test is about: "dtype", "card" or "test", and which one.
Label = tuple[str, str]

WRONG_RESULTS = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED, Outcome.IMPRECISE, Outcome.INCONCLUSIVE)
_OF_A_CASE = re.compile(r"(?P<case>.*?): (?P<rest>(?:eager|compiled) .*)")
_ADDED_BY_EXPECTATIONS = re.compile(r" \((?:listed as |known from the emulator).*")
_INCIDENTAL = re.compile(
    r"'[^' ]*'|\"[^\" ]*\"|(?<!\w)/\S+|\b0x[0-9a-f]+"
    r"|\w+:\S+:\d+(?= NPU function error)|\[[^\]]*\]"  # the place in torch_npu; lists of sizes or of dtypes
    r"|(?<![\w.])-?(?!\d{6}\b)\d+(?:\.\d+)?(?:e[-+]?\d+)?"  # numbers, but not the six digits of a CANN error code
    r"|(?<=aclnn)[A-Z]\w+|(?<=aten::)[\w.]+|(?<=aten\.)[\w.]+"
)
_SEVERAL = re.compile(r"…(?:,? ?…)+")
_AROUND_A_NAME = re.compile(r"^(?:torch\.ops\.aten\.|nn\.functional\.|special\.|_+|native_)+|_backward.*|\..*")
_COUNTER = re.compile(r"(?:sample|call|bad call) \d+\b.*")


class Evidence:
    """Each property is worked out once, since grouping asks for it several times."""

    def __init__(self, result: Result) -> None:
        self.result, self.outcome = result, failure_outcome(result)
        message = _ADDED_BY_EXPECTATIONS.sub("", one_line(result.message, 700))
        found = _OF_A_CASE.fullmatch(message)
        self.statement = found["rest"] if found else message  # the message, without the name of the case
        phrases = found["case"].split(", ") if found else []
        self.case_phrases = [phrase for phrase in phrases if not _COUNTER.fullmatch(phrase)]  # its input family

    def symptom(self, name: str) -> str:
        return self.result.symptoms.get(name, "")

    @cached_property
    def backend(self) -> str | None:
        """Only if compiled code is what failed. A compiled test checks eager mode too."""
        in_eager = self.outcome in (Outcome.WRONG_EAGER, Outcome.ERROR_EAGER) or self.statement.startswith("eager ")
        says_nothing = self.outcome in (Outcome.UNSUPPORTED, Outcome.LEAK, Outcome.CRASH, Outcome.TIMEOUT)
        return None if in_eager or says_nothing else self.result.backend

    @cached_property
    def operator(self) -> str:
        """The operator that the test is about, by its ATen name if possible."""
        return plain_name(self.result.operator or "")

    @cached_property
    def suspects(self) -> set[str]:
        """The operators that the failed case ran. For compiled code, those that its kernels are named after."""
        called = Symptom.split(self.symptom(Symptom.OPERATORS))
        kernels = self.symptom(Symptom.KERNELS).replace("; ", "_") + "_"
        fused = [name for name in called if f"_{name}_" in kernels]
        return set(map(plain_name, fused or called)) or set(filter(None, [self.operator]))

    @cached_property
    def signature(self) -> str:
        """The message without what differs from one test to the next. A compiler's own wrapping is left out."""
        text = self.statement.rpartition(" (caused by ")[2].removeprefix("eager mode raised ")
        for name in (self.result.operator, self.result.dtype):
            if name and name in text:
                text = re.sub(rf"(?<![a-zA-Z]){re.escape(name)}(?![a-zA-Z])", "…", text)
        return _SEVERAL.sub("…", _INCIDENTAL.sub("…", text))[:200]


def failure_outcome(result: Result) -> Outcome:
    """How the test failed. For a listed test that passes, the failure is the unexpected pass."""
    return actual_outcome(result) if result.outcome is Outcome.EXPECTED else result.outcome


def plain_name(operator: str) -> str:
    """One name for op_db's entry, the ATen operator and its backward operator."""
    is_qualified = operator.startswith(("linalg.", "fft.", "masked.", "signal."))
    return operator.replace(".", "_") if is_qualified else _AROUND_A_NAME.sub("", operator)


def function_of(result: Result) -> str:
    """The test's id without its parameters."""
    return result.id.partition("[")[0]


def card_names(result: Result) -> list[str]:
    return [f"{result.host}:{card}" if result.host else str(card) for card in result.cards]


def labels_of(result: Result) -> list[Label]:
    dtypes = [("dtype", result.dtype)] if result.dtype else []
    return [*dtypes, ("test", function_of(result)), *(("card", name) for name in card_names(result))]
