"""The rule that accepts or rejects one tensor. Each repro script holds a copy of this file, so it uses only numpy."""

from dataclasses import dataclass

import numpy as np

from npu_conformance.oracle.ascend_standards import RATIOS, covers, exceeded_limit, meets_mixed

MANY_ELEMENTS = 32


@dataclass
class Rule:
    """The right answers for one tensor, and how far from them a result may be. Every array is flat."""

    reference: np.ndarray
    cpu: np.ndarray  # the CPU's result in the tested dtype
    rounded: np.ndarray  # the reference in the tested dtype
    bound: np.ndarray | None = None  # for each element. None if an exact match is required
    other_side: np.ndarray | None = None  # the value across a jump that is near the element, else NaN
    other_side_bound: np.ndarray | None = None
    max_scale_error: float = float("inf")
    max_median_error: float = float("inf")
    precision: str = "default"
    dtype: str = ""  # its name in Ascend's standards
    own_bound: np.ndarray | None = None  # the test's own, which then decides in place of `bound`
    max_mismatch: float = 1.0  # with `own_bound`, the share of the elements that may be outside `bound`
    positions: np.ndarray | None = None  # in the whole tensor, if the rule is for a sample of its elements

    @property
    def is_probed(self) -> bool:
        return self.max_scale_error < float("inf")

    def problem(self, actual: np.ndarray) -> str:
        """Why the result is wrong, or "" if it is right."""
        with np.errstate(all="ignore"):
            if self.is_right(actual).all():
                return ""
            if self.own_bound is not None:
                return self._problem_under_own_rule(actual, self.own_bound)
            error, size = self.error(actual), finite(np.abs(self.reference))
            if self.bound is not None and self.precision in RATIOS and covers(self.dtype) and np.isfinite(error).all():
                return exceeded_limit(
                    self.precision, self.dtype, error, finite(np.abs(self.cpu - self.reference)), size
                )
            if self.precision == "mixed" and self.meets_mixed(actual):
                return ""
            return self._problem_of_elements(actual) or self._problem_of_tensor(actual)

    def meets_mixed(self, actual: np.ndarray) -> bool:
        if self.own_bound is not None:
            return False
        error = np.where(self.is_right(actual), 0, self.error(actual)) if self.bound is not None else None
        return error is not None and meets_mixed(self.dtype, error, finite(np.abs(self.reference)))

    def is_right(self, actual: np.ndarray) -> np.ndarray:
        """Widening can change a program's answer, so the CPU's own result is as right as the rounded reference."""
        right = equal(actual, self.cpu)
        return right if right.all() else right | equal(actual, self.rounded)

    def error(self, actual: np.ndarray) -> np.ndarray:
        """The distance from the reference. A NaN or an infinity is either right or infinitely wrong."""
        error = np.abs(actual * 1.0 - self.reference)
        return (
            error
            if np.isfinite(error).all()
            else np.where(np.isfinite(error), error, np.where(self.is_right(actual), 0, np.inf))
        )

    def residual(self, actual: np.ndarray) -> np.ndarray:
        """The difference from the reference or from the CPU's result, whichever is nearer."""
        from_reference, from_cpu = (finite(actual - each, np.inf) for each in (self.reference, self.cpu))
        nearer = np.where(np.abs(from_cpu) < np.abs(from_reference), from_cpu, from_reference)
        return np.where(self.is_right(actual), 0, nearer)

    def shares(self, actual: np.ndarray) -> np.ndarray:
        """Each element's error as a share of its bound. Above 1 it is wrong."""
        if self.bound is None:
            shares = np.where(self.is_right(actual), 0, np.inf)
        else:
            shares = np.abs(self.residual(actual)) / self.bound
        if self.other_side is None:
            return shares
        return np.where((shares > 1) & (np.abs(actual - self.other_side) <= self.other_side_bound), 0, shares)

    def _problem_under_own_rule(self, actual: np.ndarray, own_bound: np.ndarray) -> str:
        residual = np.abs(self.residual(actual * 1.0))
        if outside := int(((residual > own_bound) | np.isinf(residual)).sum()):
            return f"{outside} of {actual.size} elements are outside the test's own tolerance"
        if (differing := int((self.shares(actual) > 1).sum())) > self.max_mismatch * actual.size:
            return f"{differing} of {actual.size} elements differ, and max_mismatch is {self.max_mismatch:g}"
        return ""

    def _problem_of_elements(self, actual: np.ndarray) -> str:
        shares = self.shares(actual)
        outside = shares > 1
        if self.bound is None:
            return (
                f"{outside.sum()} of {shares.size} elements differ; an exact match is required" if outside.any() else ""
            )
        if special := int((outside & np.isinf(self.error(actual))).sum()):
            return f"{special} of {shares.size} elements differ in NaN or infinity"
        if outside.any():
            return f"{outside.sum()} of {shares.size} elements are outside the bound"
        if shares.mean() > (allowed := mean_share_allowed(shares.size)):
            return f"the mean error is {shares.mean():.0%} of the bound, and {allowed:.0%} is allowed"
        return ""

    def _problem_of_tensor(self, actual: np.ndarray) -> str:
        if not self.is_probed:
            return ""
        scale, median = tensor_errors(self.residual(actual), self.reference)
        if scale > self.max_scale_error:
            found, allowed = 100 * scale, 100 * self.max_scale_error
            return f"the scale of the whole tensor is off by {found:.3g}%, and {allowed:.3g}% is allowed"
        if median > self.max_median_error:
            return f"the median error is {median:.3g}, and {self.max_median_error:.3g} is allowed"
        return ""


def tensor_errors(residual: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """The part of the error that is a multiple of the reference, and the median error.

    Rounding errors are unrelated to the reference, so the first stays small even where they are large. It is 1 for a
    result of zeros, and 2 for a negated one.
    """
    used = np.isfinite(reference) & np.isfinite(residual) & (reference != 0)
    if not used.any():
        return 0.0, 0.0
    residual, largest = residual[used], np.abs(reference[used]).max()
    direction = reference[used] / largest
    scale = abs(np.vdot(direction, residual / largest)) / np.vdot(direction, direction).real
    return float(scale), float(np.median(np.abs(residual))) if residual.size >= MANY_ELEMENTS else 0.0


def mean_share_allowed(elements: int) -> float:
    """The limit on the mean of error / bound. With enough elements, a bias shows there first."""
    return 0.5 if elements >= MANY_ELEMENTS else 1.0


def equal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Elementwise equality, in which NaN equals NaN."""
    return (left == right) | ((left != left) & (right != right))


def finite(values: np.ndarray, otherwise: float = 0) -> np.ndarray:
    return np.where(np.isfinite(values), values, otherwise)
