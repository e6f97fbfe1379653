"""How near a result came to its bound."""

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


def worst_share(result: Result, side: str) -> float | None:
    shares = (share_of_bound(getattr(case, f"{side}_error"), case.bound) for case in result.cases)
    return max((share for share in shares if share is not None), default=None)


def nearest_cases(result: Result, limit: int) -> list[CaseFigures]:
    """At most `limit` cases, the nearest to its bound first. The worst case of each side is always among them."""
    cases = result.cases
    eager = [share_of_bound(case.eager_error, case.bound) or 0.0 for case in cases]
    compiled = [share_of_bound(case.compiled_error, case.bound) or 0.0 for case in cases]
    ranked = sorted(range(len(cases)), key=list(map(max, eager, compiled)).__getitem__, reverse=True)
    if len(cases) > limit:
        worst = [shares.index(max(shares)) for shares in (eager, compiled) if any(shares)]
        kept = set(list(dict.fromkeys([*worst, *ranked]))[:limit]).union(worst)
        ranked = [index for index in ranked if index in kept]
    return [cases[index] for index in ranked]
