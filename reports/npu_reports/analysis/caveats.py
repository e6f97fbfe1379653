"""What a passing run does not show. The terminal and the page both say it."""

from collections import Counter
from collections.abc import Collection

from npu_reports.outcomes import Outcome
from npu_reports.records import FALLBACK_KERNELS, Result
from npu_reports.utils.text import counted
from npu_reports.verdict import PARTIAL

SILENT = (Outcome.WRONG_EAGER, Outcome.WRONG_COMPILED)


def caveats(results: Collection[Result]) -> list[str]:
    return list(filter(None, (_left_out(results), _known_defects(results), _fallback_kernels(results))))


def _left_out(results: Collection[Result]) -> str:
    left_out = Counter(result.suite or "other" for result in results if result.is_left_out)
    if not left_out:
        return ""
    selected = Counter(result.suite or "other" for result in results)
    suites = ", ".join(f"{suite} {count:,} of {selected[suite]:,}" for suite, count in left_out.most_common())
    return (
        f"{PARTIAL} run: --npu-budget left out {left_out.total():,} of {counted(len(results), 'test')} ({suites}). "
        "--npu-resume runs them"
    )


def _known_defects(results: Collection[Result]) -> str:
    """Failures that are listed with the same reason are one defect."""
    expected = [result for result in results if result.outcome is Outcome.EXPECTED]
    if not expected:
        return ""
    defects = {result.reason for result in expected}
    silent = {result.reason for result in expected if result.observed in SILENT}
    return (
        f"Known defects: {len(defects):,} in {counted(len(expected), 'test')}, "
        f"of which silent wrong results: {len(silent):,}"
    )


def _fallback_kernels(results: Collection[Result]) -> str:
    texts = (result.properties.get(FALLBACK_KERNELS, "") for result in results)
    counts = [int(text) for text in texts if text.isdecimal()]
    if not counts:
        return ""
    return (
        f"torch_npu fell back to Inductor's code generator for {counted(sum(counts), 'kernel')} in "
        f"{counted(len(counts), 'test')}. They are not counted as the backend's"
    )
