import dataclasses
import math

import pytest
from report_builders import AWKWARD, full_result, op, run_of

from npu_reports.folder import write_reports
from npu_reports.outcomes import Outcome
from npu_reports.records import CaseFigures, Result

TANH = full_result()
RUN = run_of(
    TANH,
    op("tanh", cards=[0], cases=[CaseFigures("x", 1e-7, None, None, 1e-5)]),
    op("sin", cards=[0], cases=[CaseFigures("x", 0.9, None, None, 1.0)]),
    op("sin", backend="ascendc", kernels=0, cards=[0]),
    op("sin", backend="triton", kernels=3, cards=[0]),
    op("exp", "wrong-eager", "bfloat16", cases=[CaseFigures("x", math.nan, None, None, 0.0)]),
    *(op(f"op{n}", "unsupported", "int8", message=f"op{n} is not implemented") for n in range(40)),
    unreached=["test_mine.py::test_late"],
    problems=["card 3 was retired"],
    stand_in="C++ kernels for ascendc",
)


@pytest.fixture
def show(tab, tmp_path):
    def show(run=RUN, **view):
        write_reports(run, tmp_path)
        tab.open(tmp_path / "index.html", **view)
        return tab

    yield show
    assert tab.seen("Runtime.exceptionThrown") + tab.seen("Log.entryAdded") == []
    assert {event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")} == {
        (tmp_path / "index.html").as_uri()
    }


def test_the_verdict_and_the_environment_need_no_script(show, tab):
    tab.call("Emulation.setScriptExecutionDisabled", value=True)
    try:
        show()
    finally:
        tab.call("Emulation.setScriptExecutionDisabled", value=False)
    assert tab.texts("title") == ["Failed: pytest-npu ascend ascendc (SIMULATED: C++ kernels for ascendc)"]
    assert tab.texts("#headline") == ["42 of 47 tests failed, 1 did not run, the run had 1 problem."]
    assert "cann8.3.RC1" in tab.texts("#environment div")
    assert tab.texts("#problems li") == ["card 3 was retired"] and tab.texts("#no-script")


def test_a_plain_green_run_shows_no_empty_section(show):
    page = show(run_of(Result("test_a.py::test_b", Outcome.PASS)))
    assert page.texts("h1") == ["✓ Passed"]
    assert page.texts("section:not([hidden]) > h2, #simulated, #no-script") == ["Tests"]


def test_the_heat_map_sets_eager_beside_each_backend(show):
    page = show()
    assert page.texts(".heat .side") == ["eager", "compiled: ascendc", "eager", "compiled: triton"]
    page.click("#heat .more")
    assert page.texts('[title^="tanh float32"]') == ["✓", "WC"]
    assert page.texts('[title^="sin float32"]') == ["≈", "○"]


def test_every_outcome_has_letters_of_its_own(show):
    marks = show(run_of(*(op(outcome.value, outcome) for outcome in Outcome))).texts("#counts .mark")
    assert len(set(filter(None, marks))) == len(Outcome)


def test_a_click_gives_the_figures_and_the_rerun_command(show):
    page = show()
    page.click(".heat .wrong-eager")
    assert "✕ NaN" in page.texts("dialog[open] td")
    page.click("dialog .close")
    page.type("#search", "TANH ascendc")
    page.click("#list .link")
    assert page.texts("dialog[open] .rerun") == [TANH.rerun]
    assert page.texts("dialog tbody tr:first-child td") == ["sample 1: x", "1.00e-7", "✕ 0.25", "0.24", "1.00e-5", "2"]
    assert page.texts("dialog .caution b") == ["Unverified. "]
    assert page.texts('dialog a[href="./repro/tanh.py"]') == ["repro/tanh.py"]


def test_a_cell_and_a_mark_of_the_plot_open_their_test(show):
    page = show(run_of(TANH))
    for selector in (".heat .wrong-compiled", "svg .outside"):
        page.click(selector)
        assert page.texts("dialog[open] h2") == [TANH.id]
        page.click("dialog .close")
    middle = "(kind => { const box = document.querySelector('svg ' + kind).getBBox(); return box.y + box.height / 2 })"
    assert page.evaluate(f"{middle}('.outside') < {middle}('.limit') && {middle}('.limit') < {middle}('.eager')")


def test_causes_filters_and_search_narrow_the_list(show):
    page = show()

    def shown():
        return int(page.texts("#matching")[0].split()[0])

    page.click("#causes .link")
    assert (shown(), len(page.texts("#list tbody tr"))) == (40, 25)
    page.click("#list .more")
    assert len(page.texts("#list tbody tr")) == 40
    page.type("#search", "op3*")
    assert shown() == 11
    page.click('[data-outcome="pass"]')
    assert shown() == 4
    page.select("#filter-backend", "triton")
    assert shown() == 1


def ids_shown(page):
    return [test.partition("::")[2] for test in page.texts("#list .link")]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("log", ["test_eager[log-float16]", "test_log[x]"]),
        ("LOG1", ["test_eager[log1p-bfloat16]"]),
        ("float16", ["test_eager[log-float16]"]),
        ("bf16", ["test_eager[log1p-bfloat16]"]),
        ("wrong-eager", ["test_eager[log1p-bfloat16]"]),
        ("pytest --pyargs 'npu_suites.test_ops::test_eager[log-float16]' --npu-seed=0", ["test_eager[log-float16]"]),
        ("sub/test_mine.py::test_log[x]", ["test_log[x]"]),
        ("constructor", []),
    ],
)
def test_a_search_for_a_name_finds_that_name(show, typed, found):
    own = [Result(f"test_mine.py::{name}", Outcome.PASS) for name in ("test_log[x]", "test_dialog")]
    page = show(run_of(op("log", dtype="float16"), op("log1p", "wrong-eager", "bfloat16"), *own))
    page.type("#search", typed)
    assert ids_shown(page) == found


def test_tests_that_did_not_run_are_no_cause_and_no_failure(show):
    crashes = [op(name, "crash", message="the worker died of SIGSEGV") for name in ("sin", "cos")]
    rest = [op(f"op{number}", "not-run", message="stopping after 2 failures") for number in range(9)]
    page = show(run_of(*crashes, *rest))
    assert page.texts("#causes h2, #causes .link") == [
        "Failures by likely cause (1)",
        "cos, sin: the worker died of SIGSEGV (in float32)",
    ]
    assert page.texts("#not-run li") == ["9: stopping after 2 failures"]
    page.select("#filter-outcome", "any failure")
    assert len(ids_shown(page)) == 2


def test_each_tiny_error_outside_its_bound_has_a_mark_of_its_own(show):
    flushed = [CaseFigures("subnormal", 1e-39, None, None, 1e-45)]
    page = show(run_of(*(op(f"op{number}", "imprecise", cases=flushed) for number in range(41))))
    places = page.evaluate("document.querySelector('svg .outside').getAttribute('d').match(/M\\d+/g)")
    assert len(set(places)) == 41
    page.click("svg .outside")
    assert page.texts("dialog[open] h2") == [op("op20").id]
    assert "Ascend's looser standard" in page.texts("dialog .hint")[0] and page.texts("#meanings li")


def test_compiled_tests_without_a_kernel_can_be_listed_and_mark_their_cell(show):
    other = dataclasses.replace(op("mm", backend="ascendc", kernels=2), id="t.py::test_gradients")
    page = show(run_of(op("mm", backend="ascendc", kernels=0), other, op("mm")))
    assert page.texts('[title^="mm float32"]') == ["✓", "○"]
    page.select("#filter-kernels", "no generated kernel")
    assert page.texts("#list td:first-child") == ["○ pass, no generated kernel"]


def test_a_large_cell_names_itself_and_headings_stay(show):
    many = [dataclasses.replace(op("add"), id=f"t.py::test_{number}") for number in range(9)]
    page = show(run_of(*many, op("add", dtype="int8"), *(op(f"op{number}") for number in range(80))))
    page.click("#heat .more")
    top = "document.querySelector('{}').getBoundingClientRect().top".format
    assert page.evaluate("document.querySelector('#heat .scroll').scrollTop = 500") == 500
    assert page.evaluate(f"{top('.heat thead')} - {top('#heat .scroll')}") == 0
    assert page.evaluate(f"{top('.heat tbody')} - {top('#heat .scroll')}") < -400
    page.click('[title^="add float32"]')
    assert page.texts("#matching")[0].startswith("9 of 90 tests: add, float32, eager.")
    assert "blank" in page.texts("#heat .legend")[0]


def test_the_keyboard_reaches_the_list_and_moves_in_the_map(show):
    page = show()

    def focused(property):
        return page.evaluate(f"document.activeElement.{property}")

    for key in ("Tab", "Enter", "Tab"):
        page.press(key)
    assert focused("textContent") == page.texts("#list .link")[0]
    page.evaluate("document.querySelector('#causes .link').focus()")
    page.press("Enter")
    page.press("Tab")
    assert focused("textContent") == op("op0", dtype="int8").id
    page.press("Enter")
    page.press("Escape")
    assert (page.texts("dialog[open]"), page.evaluate("location.hash")) == ([], "#cause=1")

    assert len(page.texts('.heat [tabindex="0"]')) == len(page.texts(".heat"))
    page.evaluate("""document.querySelector('[title^="op0 int8"]').focus()""")
    page.press("ArrowDown")
    assert focused("title") == "op1 int8 eager: unsupported"


def test_kernels_fallbacks_and_cards(show):
    page = show()
    assert page.texts("#kernels td") == ["tanhOn the CPU: aten::a, aten::b", "1 of 1", "–", "sin", "0 of 1", "1 of 1"]  # noqa: RUF001
    assert page.texts("#cards td:nth-child(-n+3)") == ["0", "4", "0", "node1:2", "1", "1", "node1:3", "1", "1"]


def test_markup_stays_text(show):
    text = AWKWARD + "<!--<script>"
    fields = dict.fromkeys(("message", "details", "output", "reason", "rerun", "operator", "dtype", "backend"), text)
    result = Result(
        text, Outcome.FAIL, notes=[text], attachments=[text], cases=[CaseFigures(text, 1, 1, 0, 1)], **fields
    )
    page = show(run_of(result, problems=[text], notices=[text], stand_in=text, chip=text))
    page.click("#list .link")
    assert page.texts("#markup") == []
    everywhere = "dialog h2, pre, dialog li, #problems li, #notices li"
    assert all(shown.startswith("</script><b id=markup>&amp;") for shown in page.texts(everywhere))
    assert len(page.texts(everywhere)) == 8


CONTRASTS = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((v) => (v /= 255) <= 0.04 ? v / 12.92 :
  ((v + 0.055) / 1.055) ** 2.4).reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
const behind = (node) => { const colour = getComputedStyle(node).backgroundColor;
  return colour.startsWith("rgba") ? behind(node.parentElement) : colour };
[light(behind(document.body)), Math.min(...[...document.querySelectorAll(".mark, .hint, .link, h1, #simulated")].map(
  (node) => { const ratio = light(getComputedStyle(node).color) / light(behind(node));
    return Math.max(ratio, 1 / ratio) }))]
"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_legible_in_light_and_dark_on_a_narrow_screen(show, scheme):
    results = [op("a_long_name" * 8 + outcome, outcome, message="x" * 300, kernels=1, cards=[0]) for outcome in Outcome]
    results += [op("sin", dtype=f"int{bits}") for bits in (8, 16, 32, 64)]
    page = show(run_of(*results, TANH, stand_in="the simulator"), width=360, scheme=scheme)
    background, least_contrast = page.evaluate(CONTRASTS)
    assert (background < 0.2) == (scheme == "dark")
    assert least_contrast >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
