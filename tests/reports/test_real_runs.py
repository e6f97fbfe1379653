"""The terminal, the page and the baseline of real runs on the simulator, under planted faults, and of their merge."""

import re

import pytest

from lab import Lab
from npu_reports.cli import main

TESTS = """
import pytest, torch

def operators(**functions):
    marked = [pytest.param(each, id=name, marks=pytest.mark.npu_operator(name)) for name, each in functions.items()]
    return pytest.mark.parametrize("function", marked)

def test_gated(npu_compare):
    npu_compare(lambda x: x.tanh() * x, torch.randn(64))

@operators(sin=torch.sin, sine_of_sum=lambda x: (x + 1).sin(), cumsum=lambda x: x.cumsum(0), exp=torch.exp)
def test_plain(npu_compare, npu_dtype, function):
    npu_compare(function, torch.linspace(1, 2, 300).to(npu_dtype))

@operators(sigmoid=torch.sigmoid, gate=lambda x: x * x.sigmoid())
def test_gradient(npu_compare, function):
    npu_compare(function, torch.randn(8, requires_grad=True))

@operators(square=lambda x: x * x, halved=lambda x: x * 1e-20 / 2)
def test_tiny(npu_compare, function):
    npu_compare(function, torch.full((4,), 1e-20))

def test_trait(npu_device, record_property):
    record_property("npu_trait.subnormals.float32", "flushed")
    torch.empty(20 << 20, dtype=torch.uint8, device=npu_device)
"""
FAULTS = "wrong-element:sin,error:cumsum,wrong-gradient:sigmoid_backward,flush-subnormals:mul"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("runs"))
    lab.write(TESTS)
    return lab


@pytest.fixture(scope="module")
def eager(lab):
    options = "--npu-backend=none", f"--npu-sim-fault={FAULTS}", "--npu-report=eager", "-k", "not gated"
    return lab.pytest("--npu-target=sim", "-n0", *options, report="eager")


@pytest.fixture(scope="module")
def compiled(lab):
    options = "--npu-backend=ascendc", "--npu-sim-fault=wrong-compiled:tanh", "--npu-report=compiled", "-k", "gated"
    return lab.pytest("--npu-target=sim", "-n0", *options, report="compiled")


@pytest.fixture(scope="module")
def merged(lab, eager, compiled):
    assert main(["merge", str(eager.report), str(compiled.report), "-o", str(lab.path / "merged")]) == 0
    return lab.path / "merged" / "index.html"


@pytest.fixture
def page(tab):
    yield tab
    assert tab.seen("Runtime.exceptionThrown") == []


def test_the_terminal_ends_with_one_cause_for_each_fault(eager):
    heading, *causes, _ = eager.output.strip().splitlines()[-6:]
    assert " 13 failures, by 4 likely causes " in heading
    expected = [
        r"6  wrong-eager: sin: wrong values, .*only the last elements",
        r"3  error-eager: cumsum: RuntimeError: .*aclnnCumsum failed, error code is 561000",
        r"2  wrong-eager: sigmoid: wrong gradients",
        r"2  (imprecise|wrong-eager): mul: subnormal numbers are lost",
    ]
    assert [[bool(re.search(each, line)) for line in causes].count(True) for each in expected] == [1] * 4, causes
    assert "traits of the arithmetic:\n  subnormals.float32: flushed\n" in eager.output


def test_a_passing_test_has_its_costs(eager):
    result = eager.results["test_trait"]
    assert result.peak_memory == 20 << 20
    assert None not in (result.device_seconds, result.warm_up_seconds)


def test_the_baseline_has_one_entry_for_each_cause(eager, tmp_path, npu_report):
    assert npu_report("baseline", eager.report, "-o", tmp_path / "known.toml")[0] == 0
    assert (tmp_path / "known.toml").read_text().count("[[expect]]") == 4


def test_a_wrong_compiled_result_shows_its_kernel_and_its_worst_element(page, compiled):
    page.open(compiled.report / "index.html")
    [cause] = page.texts("#causes .link")
    assert "compiled with ascendc: wrong values" in cause and "kernel cpp_fused_mul_tanh" in cause
    page.click("svg .outside")
    [element] = page.texts("dialog[open] td .sub")
    assert re.fullmatch(
        r"worst element \[\d+\]: reference .*, compiled .*; inputs at this position: args\[0\] \S+", element
    )
    assert element in page.texts("dialog pre")[-1]


def test_a_merged_report_has_the_causes_traits_and_scripts_of_both_runs(page, merged):
    page.open(merged)
    assert page.texts("#causes h2, #traits li") == ["subnormals.float32: flushed", "Failures by likely cause (5)"]
    for outcome in ("wrong-compiled", "wrong-eager"):
        page.click(f'[data-outcome="{outcome}"]')
        page.click("#list .link")
        scripts = page.texts("dialog[open] a")
        assert scripts and all((merged.parent / script).exists() for script in scripts)
        page.click("dialog .close")


def test_a_view_has_an_address(page, merged):
    def view():
        controls = page.evaluate("[...document.querySelectorAll('#filters > *')].map(node => node.value).join()")
        return controls, page.texts("#matching, #list .link, dialog[open] h2")

    page.open(merged)
    whole = view()
    page.type("#search", "plain")
    page.select("#filter-dtype", "float16")
    filtered = view()
    page.click("#list .link")
    opened, address = view(), page.evaluate("location.hash")
    assert len({str(each) for each in (whole, filtered, opened)}) == 3

    page.load("Page.reload")
    assert view() == opened
    history = page.call("Page.getNavigationHistory")
    page.load("Page.navigate", url=(merged.parent.parent / "pytest.ini").as_uri().replace("pytest.ini", ""))
    page.load("Page.navigateToHistoryEntry", entryId=history["entries"][history["currentIndex"]]["id"])
    assert view() == opened
    page.back()
    assert view() == filtered
    page.back()
    page.back()
    assert view() == whole
    page.open(merged, address=address)
    assert view() == opened


def test_the_dialog_is_readable_on_a_phone(page, merged):
    page.open(merged, width=390, height=700, address="#outcome=wrong-compiled")
    page.click("#list .link")
    sizes = page.evaluate(
        "{ const dialog = document.querySelector('dialog'); dialog.scrollTop = 1e6;"
        "const close = dialog.querySelector('.close').getBoundingClientRect();"
        "[dialog.scrollTop, close.top, dialog.scrollHeight, dialog.scrollWidth - dialog.clientWidth] }"
    )
    scrolled, close, length, hidden_width = sizes
    assert scrolled > 0 and 0 < close < 100 and length < 1500 and hidden_width == 0
