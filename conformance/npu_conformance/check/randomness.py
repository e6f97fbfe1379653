"""Statistical checks of random numbers, against the same draw on the CPU.

Every limit comes from an inequality that holds for any distribution. A healthy generator fails one check with a chance
below `ALPHA`, so a test of up to 1,000 checks fails with a chance below one in a million.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

ALPHA = 1e-9
BLOCK = 2048
_TAIL = 0.001  # moments are taken of values that are clamped to this quantile and its opposite
_HASH_BASE = 0x9E3779B97F4A7C15


class Distribution:
    """The distribution of independent, identically distributed numbers, known from a large sample in a wide dtype.

    `dtype` is that of the numbers to be judged. They may be rounded to it, and made from only as many random bits.
    """

    def __init__(self, sample: Tensor, dtype: torch.dtype) -> None:
        values = sample.flatten().double().numpy()
        # The limits must not depend on the numbers that are measured with them.
        self._low, self._high = np.quantile(values[: len(values) // 8], [_TAIL, 1 - _TAIL])
        self._sorted = np.sort(values[len(values) // 8 :])
        self._eps = torch.finfo(dtype).eps if dtype.is_floating_point else 0.0
        rounded = torch.from_numpy(self._sorted).to(dtype).double().numpy()
        steps = np.flatnonzero(np.diff(rounded, prepend=-np.inf, append=np.inf))
        self._likeliest = np.diff(steps).max() / len(rounded)

    def problems(self, drawn: Tensor) -> Iterator[str]:
        """Why these finite numbers, in the order in which they were drawn, do not come from this distribution."""
        values = drawn.flatten().double().numpy()
        yield from self._moment_problems(values)
        yield from self._shape_problems(values)
        yield from self._repeats(values)

    def _moment_problems(self, values: np.ndarray) -> Iterator[str]:
        ours, theirs = (each.clip(self._low, self._high) for each in (values, self._sorted))
        centre, half = (self._low + self._high) / 2, (self._high - self._low) / 2
        for name, power in (("mean", 1), ("second moment", 2)):
            a, b, span = (ours - centre) ** power, (theirs - centre) ** power, 2 * half if power == 1 else half**2
            rounding = power * half ** (power - 1) * self._eps * np.abs(theirs).mean()
            if abs(a.mean() - b.mean()) > (limit := _mean_limit(a, span) + _mean_limit(b, span) + rounding):
                yield (
                    f"the {name} is {(ours**power).mean():.5g}, and on the CPU {(theirs**power).mean():.5g}; about the "
                    f"middle of the range they may differ by {limit:.2g}"
                )

    def _shape_problems(self, values: np.ndarray) -> Iterator[str]:
        """The Kolmogorov-Smirnov distance of all the numbers, and then of each block."""
        blocks = values[: len(values) // BLOCK * BLOCK].reshape(-1, BLOCK)
        for rows in (np.sort(values)[None], np.sort(blocks)):
            count, slack = rows.shape[1], self._eps * np.abs(rows) + self._eps**2
            below = np.searchsorted(self._sorted, rows - slack, "left") / len(self._sorted)
            up_to = np.searchsorted(self._sorted, rows + slack, "right") / len(self._sorted)
            distances = np.maximum(below - np.arange(count) / count, np.arange(1, count + 1) / count - up_to).max(1)
            limit = _distance_limit(count, len(rows)) + _distance_limit(len(self._sorted), 1) + self._eps
            if len(rows) and distances.max() > limit:
                start = int(distances.argmax()) * count
                yield (
                    f"the elements {start} to {start + count - 1} have another distribution than on the CPU: the "
                    f"Kolmogorov-Smirnov distance is {distances.max():.3g}, and at most {limit:.3g} is allowed"
                )

    def _repeats(self, values: np.ndarray) -> Iterator[str]:
        """A run of numbers that occurs twice, as when two tiles or two calls share their generator's offset."""
        likeliest = min(self._likeliest + 0.02, 0.999)
        length = math.ceil(math.log(ALPHA / len(values) ** 2) / math.log(likeliest))
        hashes = _window_hashes(values, length)
        ordered = np.sort(hashes)
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]]:
            first, second = np.flatnonzero(hashes == repeated)[:2]
            if np.array_equal(values[first : first + length], values[second : second + length]):
                yield f"the {length} numbers from element {first} on are repeated from element {second} on"
                return


def _mean_limit(values: np.ndarray, span: float) -> float:
    """The empirical Bernstein inequality (Maurer and Pontil, 2009)."""
    log = math.log(8 / ALPHA)
    return math.sqrt(2 * values.var(ddof=1) * log / len(values)) + 7 * span * log / (3 * (len(values) - 1))


def _distance_limit(count: int, samples: int) -> float:
    """The Dvoretzky-Kiefer-Wolfowitz inequality, for the worst of several samples."""
    return math.sqrt(math.log(4 * max(samples, 1) / ALPHA) / (2 * count))


def _window_hashes(values: np.ndarray, length: int) -> np.ndarray:
    """A polynomial hash of each run of `length` numbers, modulo 2**64."""
    bits = values.view(np.uint64)
    powers, inverses = (
        np.full(len(bits), base, np.uint64).cumprod() for base in (_HASH_BASE, pow(_HASH_BASE, -1, 2**64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), ((bits ^ (bits >> 32) ^ (bits >> 52)) * powers).cumsum()])
    return (sums[length:] - sums[:-length]) * inverses[: max(len(sums) - length, 0)]
