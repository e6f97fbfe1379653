from npu_reports.analysis.operator_coverage import operator_coverage
from npu_reports.html.page import render_page
from npu_reports.outcomes import Outcome
from npu_reports.records import Result, Run, RunInfo


def result(name, operator, outcome, backend=None, **fields):
    return Result(name, outcome, suite="ops", operator=operator, backend=backend, **fields)


RESULTS = [
    result("a", "add", Outcome.SKIPPED, message="no such input"),
    result("b", "add", Outcome.WRONG_EAGER),
    result("c", "add", Outcome.PASS, "ascendc"),
    result("d", "equal", Outcome.PASS),
    result("e", "equal", Outcome.EXPECTED, "ascendc", observed=Outcome.NOT_COMPILED, reason="it returns a <bool>"),
    result("f", "jiterator", Outcome.SKIPPED, message="CUDA only"),
    Result("g", Outcome.PASS, suite="modules", operator="Linear"),
]


def test_an_operator_counts_once_something_of_it_was_compared():
    eager, compiled = operator_coverage(RESULTS)
    assert (str(eager), eager.unchecked) == ("2 of 3 eager", {"jiterator": "CUDA only"})
    assert (str(compiled), compiled.unchecked) == ("1 of 2 compiled", {"equal": "it returns a <bool>"})


def test_the_page_gives_the_reasons_as_text():
    page = render_page(Run(RunInfo({}), results={each.id: each for each in RESULTS})).decode()
    assert "Operators checked: 2 of 3 eager, 1 of 2 compiled" in page
    assert "<li>equal, compiled: it returns a &lt;bool&gt;</li>" in page


def test_what_does_not_count_as_checked():
    results = [
        result("a", "add", Outcome.CRASH, message="SIGSEGV"),
        result("t.py::test_eager_errors[add]", "add", Outcome.PASS),
        result("b", "mm", Outcome.PASS, "ascendc", kernels=0),
        *(result(str(kernels), "sin", Outcome.PASS, "ascendc", kernels=kernels) for kernels in (0, 1, 0)),
        Result("c", Outcome.SKIPPED, suite="fused", operator="npu_swiglu", message="needs torch_npu"),
    ]
    eager, compiled, fused = operator_coverage(results)
    assert (str(eager), eager.unchecked) == ("0 of 1 eager", {"add": "crash: SIGSEGV"})
    assert (str(compiled), compiled.without_kernel) == ("2 of 2 compiled (1 with no generated kernel)", {"mm"})
    assert str(fused) == "0 of 1 fused eager"
