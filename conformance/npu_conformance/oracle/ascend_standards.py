"""Ascend's published precision standards, from CANN's opbase, docs/zh/ops_precision_standard.

The mixed standard is that of commit 233ee24. The commercial one, l0 to l2, is that of 6049643: opbase later removed it.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class _Limits:
    tolerance: float  # mixed: both rtol and atol
    cap: float  # mixed: on the largest absolute error
    small_value: float  # commercial: elements below this are counted, not measured
    small_error: float
    eps: float


_LIMITS = {
    "float32": _Limits(2**-13, 1e-2, 2**-14, 2**-30, 2**-23),
    "hf32": _Limits(2**-10, 1e-1, 2**-12, 2**-28, 2**-10),
    "float16": _Limits(2**-10, 1e-1, 2**-11, 2**-16, 2**-10),
    "bfloat16": _Limits(2**-7, 1e-1, 2**-8, 2**-16, 2**-7),
    "float8_e4m3fn": _Limits(2**-3, 1, 2**-4, 2**-6, 2**-3),
    "float8_e5m2": _Limits(2**-2, 1, 2**-3, 2**-5, 2**-2),
}
# Largest relative error, mean relative error and root mean square error, each as a multiple of the CPU's.
RATIOS = {"l0": (10, 2, 2), "l1": (5, 1.5, 1.5), "l2": (2, 1.2, 1.2)}


def covers(dtype: str) -> bool:
    return dtype in _LIMITS


def meets_mixed(dtype: str, error: np.ndarray, size: np.ndarray) -> bool:
    """99% of the elements within the tolerance, and none beyond the larger of the cap and 32 ULP."""
    if not covers(dtype):
        return False
    limits = _LIMITS[dtype]
    within = error <= limits.tolerance * (1 + size)
    return bool(within.mean() >= 0.99 and (error <= np.maximum(limits.cap, 32 * limits.eps * size)).all())


def exceeded_limit(level: str, dtype: str, error: np.ndarray, cpu_error: np.ndarray, size: np.ndarray) -> str:
    """Which limit of the level the errors exceed, or "". The CPU is the standard's same-precision reference."""
    limits = _LIMITS[dtype]
    small = size < limits.small_value
    count, cpu_count = (int((errors[small] > limits.small_error).sum()) for errors in (error, cpu_error))
    if count > 2 * max(cpu_count, 1):
        return f"{count} small elements are wrong; on the CPU: {cpu_count}"
    # The standard only counts them, and so would pass a zero that came back as 1e9.
    if (worst := error[small].max(initial=0)) > max(limits.cap, RATIOS[level][0] * cpu_error[small].max(initial=0)):
        return f"a small element has an error of {worst:.3g}"
    if small.all():
        return ""
    size = size[~small]

    def measures(errors: np.ndarray) -> tuple[float, ...]:
        relative = errors / (size + 1e-7)
        return relative.max(), relative.mean(), float(np.sqrt(np.mean(errors**2)))

    # Where the CPU happens to be exact the ratio is undefined, so the mean error of one rounding is used.
    baseline = np.maximum(measures(cpu_error[~small]), measures(size * limits.eps / 4))
    ratios = np.array(measures(error[~small])) / baseline
    for name, ratio, limit in zip(("MARE", "MERE", "RMSE"), ratios, RATIOS[level], strict=True):
        if not ratio <= limit:
            return f"its {name} is {ratio:.3g} times the CPU's, and {level} allows {limit}"
    return ""
