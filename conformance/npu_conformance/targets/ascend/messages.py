"""What torch_npu's errors and warnings mean. They differ only in their text: nearly all are RuntimeError."""

import re
from collections.abc import Iterator

from npu_conformance.errors import CANN_ERROR_ID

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
# The runtime's general id. It also accompanies the set-up errors below, which leave the device as it was.
# The operator library's EZ9999 and EZ1009 are not here: it raises them on the host too, so the health probe decides.
_INTERNAL_ERROR = re.compile(r"\bEE9999\b")
_SETUP_CODES = frozenset({107001, 107002, 507033})

_UNSUPPORTED = re.compile(
    r"not implemented for"
    r"|CPU fallback is disabled"
    r"|not in libopapi\.so"  # this CANN has no such kernel
    r"|\bERR0[01]007\b"  # "feature not supported", from the framework or an operator
    r"|error code is:? *207000\b"  # the same, from the runtime
)
# CANN's operators word this in many ways. These count only in an error that has one of its ids.
_DTYPE = r"(?:\bdtype|\bdata ?type|\bDT_\w+|\bbfloat16)\b"
_REFUSED = r"(?:not? support|unsupport|not implement)"
_NO_SUCH_DTYPE = re.compile(
    rf"{_DTYPE}.{{0,60}}{_REFUSED}|{_REFUSED}.{{0,30}}{_DTYPE}"
    r"|in dtype support list"
    r"|has incorrect dtype\b"
    r"|dtype or format of the actual input or output"  # no binary was built for it
    r"|\bEZ300[23]\b",  # no kernel takes this call
    re.IGNORECASE,
)
_NO_KERNELS = 561103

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
    text = str(error)
    by_cann = CANN_ERROR_ID.search(text) and _NO_SUCH_DTYPE.search(text)
    return isinstance(error, NotImplementedError) or bool(by_cann or _UNSUPPORTED.search(text))


def advice(error: BaseException) -> str:
    if any(_ONLY_UNDER_CI.search(str(link)) for link in _chain(error)):
        return "This backend does not load while the variable CI is set: run `CI= pytest --npu-target=ascend ...`."
    if any(str(_NO_KERNELS) in _RUNTIME_CODE.findall(str(link)) for link in _chain(error)):
        return "If every operator fails like this, install CANN's operator package (kernels or ops) for this chip."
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
