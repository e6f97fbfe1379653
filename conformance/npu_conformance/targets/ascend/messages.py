"""What torch_npu's errors and warnings mean. They differ only in their text: nearly all are RuntimeError."""

import re
from collections.abc import Iterator

# The task queue says this once. After that, it silently drops every operator.
_QUEUE_FAILED = "The process exits for this inner error"
_RUNTIME_CODE = re.compile(r"error code is:? *([0-9]+)")
_FATAL_CODES = frozenset(
    {
        107022,  # the task was aborted
        507011,  # model execution
        507013,  # DMA
        *range(507014, 507019),  # AI core and AI CPU: timeout, exception, trap
        *range(507034, 507037),  # vector core: the same
        *range(507042, 507046),  # access out of bounds
        *range(507048, 507051),  # internal task
        *range(507053, 507058),  # memory and link hardware
        507904,  # a collective could not be retried
    }
)
_FATAL_LABELS = re.compile(
    r"\bUCE ERROR|HBM MULTI BIT ECC ERROR|SUSPECT MEM ERROR|HCCS LINK ERROR|SUSPECT REMOTE ERROR|HCCL OP RETRY FAILED"
    "|FORCE STOP|(?:aicore|vector core) exception"
)
# CANN's catch-all ids. They also accompany the set-up errors below, which leave the device as it was.
_INTERNAL_ERROR = re.compile(r"\b(?:EZ9999|EE9999|EZ1009)\b")
_SETUP_CODES = frozenset({107001, 107002, 507033})

_UNSUPPORTED = re.compile(
    r"not implemented for"
    r"|CPU fallback is disabled"
    r"|not in libopapi\.so"  # this CANN has no such kernel
    r"|\bERR0[01]007\b"  # "feature not supported", from the framework or an operator
    r"|error code is:? *207000\b"  # the same, from the runtime
)

# A check for PyTorch's own developers, which torch_npu's copy of the lowerings fails.
_ONLY_UNDER_CI = re.compile(r"make_fallback\(.*\): a decomposition exists")

_NAME = r"\w+::\w+(?:\.\w+)?"
_FALLBACK_LINE = re.compile(
    r"(?:CAUTION: The operator|does not support operator) (.*?)fall ?back to (?:run on the )?CPU"
)


def poisons(error: BaseException) -> bool:
    """Whether this error, or one that led to it, leaves the process unable to use the device."""
    return any(_is_fatal(str(link)) for link in _chain(error))


def is_unsupported(error: BaseException) -> bool:
    """Whether the device says that it does not implement the operator or dtype."""
    return isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)) is not None


def advice(error: BaseException) -> str:
    if any(_ONLY_UNDER_CI.search(str(link)) for link in _chain(error)):
        return "This backend does not load while the variable CI is set: run `CI= pytest --npu-target=ascend ...`."
    return ""


def cpu_fallbacks(stderr: str) -> list[str]:
    """The operators that ran on the CPU, by the notices that torch_npu's C++ prints once for each."""
    names = (name for notice in _FALLBACK_LINE.findall(stderr) for name in re.findall(_NAME, notice))
    return list(dict.fromkeys(names))


def _is_fatal(message: str) -> bool:
    codes = {int(code) for code in _RUNTIME_CODE.findall(message)}
    if _QUEUE_FAILED in message or codes & _FATAL_CODES or _FATAL_LABELS.search(message):
        return True
    return _INTERNAL_ERROR.search(message) is not None and not codes & _SETUP_CODES


def _chain(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        link = pending.pop()
        if id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [earlier for earlier in (link.__cause__, link.__context__) if earlier is not None]
