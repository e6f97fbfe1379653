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
    eager_index = compiled_index = -1
    for index, case in enumerate(cases):
        bound, eager, compiled = case.bound, case.eager_error or 0.0, case.compiled_error or 0.0
        if bound and bound > 0 and eager + compiled < math.inf:  # the usual case, inline: a run has a million
            eager, compiled = eager / bound, compiled / bound
        elif eager or compiled:
            eager, compiled = share_of_bound(eager, bound) or 0.0, share_of_bound(compiled, bound) or 0.0
        if eager > worst_eager:
            worst_eager, eager_index = eager, index
        if compiled > worst_compiled:
            worst_compiled, compiled_index = compiled, index
        nearness.append(-eager if eager > compiled else -compiled)
    kept = {eager_index, compiled_index} - {-1}
    if len(kept) < limit:
        for index in sorted(range(len(cases)), key=nearness.__getitem__):
            kept.add(index)
            if len(kept) == limit:
                break
    return [cases[index] for index in sorted(sorted(kept), key=nearness.__getitem__)]
