"""How near a result came to its bound."""

from __future__ import annotations

import math

from npu_reports.records import CaseFigures, Result

SIDES = ("eager", "compiled")


def share_of_bound(error: float | None, bound: float | None) -> float | None:
    """The error as a share of what was allowed: above 1 is outside. None where nothing was measured."""
    if error is None or bound is None:
        return None
    if error == 0:
        return 0.0
    return error / bound if bound > 0 and math.isfinite(error) else math.inf


def error_of(case: CaseFigures, side: str) -> float | None:
    return case.eager_error if side == "eager" else case.compiled_error


def worst_share(result: Result, side: str) -> float | None:
    shares = (share_of_bound(error_of(case, side), case.bound) for case in result.cases)
    return max((share for share in shares if share is not None), default=None)


def nearest_cases(result: Result, limit: int) -> list[CaseFigures]:
    """At most `limit` cases, the nearest to its bound first. The worst case of each side is always among them."""
    cases = result.cases
    if len(cases) <= 1:
        return cases
    nearness = []
    worst_eager = worst_compiled = 0.0
    worst = {}
    for index, case in enumerate(cases):
        eager = share_of_bound(case.eager_error, case.bound) or 0.0
        compiled = share_of_bound(case.compiled_error, case.bound) or 0.0
        if eager > worst_eager:
            worst_eager, worst["eager"] = eager, index
        if compiled > worst_compiled:
            worst_compiled, worst["compiled"] = compiled, index
        nearness.append(-eager if eager > compiled else -compiled)
    kept = set(worst.values())
    order = sorted(range(len(cases)), key=nearness.__getitem__)
    for index in order:
        if len(kept) >= limit:
            break
        kept.add(index)
    return [cases[index] for index in order if index in kept]
