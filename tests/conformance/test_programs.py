"""Only well-defined programs are accepted, and the fuzzer names, shrinks and groups what a compiler gets wrong."""

import math
import operator

import pytest
import torch

from npu_conformance.check.property_search import Search
from npu_conformance.errors import CheckFailed
from npu_conformance.programs import THEMES, Fuzzer, Program, fixed_programs, programs, templates, validity
from npu_conformance.programs.guide import Guide
from npu_conformance.programs.program import Statement
from npu_conformance.torch_internals.backend_coverage import lines_reached

TEMPLATES = {each.text: each for name, group in vars(templates).items() if isinstance(group, list) for each in group}
HALVES = torch.arange(-4.0, 8.0).view(3, 4) / 2


def program(*lines, **inputs):
    """A line is a template and what fills it."""
    statements = []
    for number, (text, slots) in enumerate(lines):
        template, operands = TEMPLATES[text], tuple(slots[slot] for slot in "abc" if slot in slots)
        target = None if templates.Trait.WRITES in template.traits else f"v{number}"
        statements.append(Statement(template, text.format(**slots), operands, target))
    return Program(tuple(statements), tuple(each.target for each in statements if each.target), (inputs,))


@pytest.mark.parametrize(
    ("admitted", "lines", "inputs"),
    [
        (True, [("{a} * {b}", {"a": "x0", "b": "x0"}), ("{a}.floor()", {"a": "v0"})], {}),
        (False, [("{a}.tanh()", {"a": "x0"}), ("{a}.floor()", {"a": "v0"})], {}),
        (True, [("{a}.tanh()", {"a": "x0"}), ("{a}.relu()", {"a": "v0"})], {}),
        (False, [("{a}.tanh()", {"a": "x0"}), ("{a}.relu()", {"a": "v0"})], {"x0": HALVES.clone().requires_grad_()}),
        (False, [("{a} / {b}", {"a": "x0", "b": "x0"})], {}),
        (True, [("{a}.to({t})", {"a": "x0", "t": "torch.int8"})], {}),
        (False, [("{a}.to({t})", {"a": "x0", "t": "torch.uint8"})], {}),
        (False, [("{a}.to({t})", {"a": "x0", "t": "torch.int32"})], {"x0": HALVES * math.inf}),
        (True, [("{a}.clone()", {"a": "x0"}), ("{a}.add_({b})", {"a": "x0", "b": "v0"})], {}),
        (False, [("{a}.select({d}, -1)", {"a": "x0", "d": 0}), ("{a}.add_({b})", {"a": "x0", "b": "v0"})], {}),
        (False, [("{a}.unfold({d}, 2, 1)", {"a": "x0", "d": 1}), ("{a}.neg_()", {"a": "v0"})], {}),
        (False, [("{a} * {b}", {"a": "x0", "b": "x0"})], {"x0": torch.tensor([50_000], dtype=torch.int32)}),
    ],
)
def test_validity(admitted, lines, inputs):
    assert validity.admits(program(*lines, **{"x0": HALVES, **inputs})) == admitted


def test_fixed_programs_are_the_same_whatever_the_seed():
    first = list(map(repr, fixed_programs("calls", 0, 3)))
    torch.manual_seed(5)
    assert first == list(map(repr, fixed_programs("calls", 0, 3))) != list(map(repr, fixed_programs("calls", 1, 3)))


@pytest.mark.parametrize("theme", THEMES)
def test_a_faithful_backend_passes(backend_that, theme):
    fuzzer = Fuzzer(backend_that(lambda graph, inputs: graph(*inputs)))
    fuzzer.check(Search(fuzzer.checker.target, 0, 4).draw(programs(theme)))
    fuzzer.conclude()
    assert fuzzer.checker.evidence.cases


class NegationAfterFlipIsLost(torch.fx.Interpreter):
    def run_node(self, node):
        if node.target is operator.neg and node.args[0].target == "flip":
            return self.env[node.args[0]].clone()
        return super().run_node(node)


def test_a_defect_of_two_operators_is_shrunk_to_them_and_reported_once(backend_that):
    def holding_it(noise):
        return program(
            (noise, {"a": "x0"}),
            ("{a}.flip({d})", {"a": "v0", "d": 0}),
            ("-{a}", {"a": "v1"}),
            ("{a} + {b}", {"a": "v2", "b": "x0"}),
            ("{a}.sum()", {"a": "x0"}),
            x0=HALVES,
        )

    fuzzer = Fuzzer(backend_that(lambda graph, inputs: NegationAfterFlipIsLost(graph).run(*inputs)))
    fuzzer.check([program(("-{a}", {"a": "x0"}), x0=HALVES), holding_it("{a}.abs()"), holding_it("{a}.tril()")])
    [defect] = fuzzer.defects
    assert (defect.program.features, defect.repeats) == ({"{a}.flip({d})", "-{a}"}, 1)
    with pytest.raises(CheckFailed, match=r"(?s)wrong-compiled.*v1 = v0.flip\(0\)\s+v2 = -v1\s+return v2"):
        fuzzer.conclude()


def test_shrinking_ends_with_its_time_and_the_failure_stays(backend_that):
    statements = [("{a}.flip({d})", {"a": "x0", "d": 0}), ("-{a}", {"a": "v0"}), ("{a}.abs()", {"a": "x0"})]
    faulty, backend = program(*statements, x0=HALVES), lambda graph, inputs: NegationAfterFlipIsLost(graph).run(*inputs)
    fuzzer = Fuzzer(backend_that(backend), shrinking_seconds=0)
    fuzzer.check([faulty])
    assert [defect.program for defect in fuzzer.defects] == [faulty]
    with pytest.raises(CheckFailed, match=r"(?s)wrong-compiled.*The time for shrinking has ended"):
        fuzzer.conclude()


def test_a_search_finds_a_fault_that_it_knows_nothing_of(backend_that):
    fuzzer = Fuzzer(
        backend_that(lambda graph, inputs: [~x if x.dtype == torch.bool else x for x in graph(*inputs)]), False
    )
    fuzzer.search("integers", seed=0, seconds=0)
    # PyTorch itself cannot compile a shift of booleans, and the search may find that too.
    planted = [each.finding for each in fuzzer.defects if "shift: Expected input tensor" not in each.finding.summary]
    assert {finding.outcome.value for finding in planted} == {"wrong-compiled"}


def test_a_failure_whose_message_names_no_program_is_given_to_its_own(backend_that, monkeypatch):
    monkeypatch.setattr(Program, "cases", lambda self, name, real=Program.cases: real(self, f"a: {len(name)}"))
    healthy = program(("{a}.abs()", {"a": "x0"}), x0=HALVES)
    faulty = program(("{a}.flip({d})", {"a": "x0", "d": 0}), ("-{a}", {"a": "v0"}), x0=HALVES)
    fuzzer = Fuzzer(backend_that(lambda graph, inputs: NegationAfterFlipIsLost(graph).run(*inputs)), shrinks=False)
    fuzzer.check([healthy, faulty])
    assert [defect.program for defect in fuzzer.defects] == [faulty]


@pytest.mark.parametrize("broken", ["place_arguments", "storage_identity"])
def test_an_error_of_the_harness_is_not_an_invalid_program(monkeypatch, broken):
    [valid] = fixed_programs("mutation", 1, 1)
    monkeypatch.setattr(validity, broken, lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        validity.admits(valid)


def test_the_guide_prefers_what_reached_new_lines_and_what_was_never_tried():
    first, dull, rich, untried = (
        program((text, {"a": "x0"}), x0=HALVES) for text in ("-{a}", "{a}.abs()", "{a}.tril()", "{a}.sum()")
    )
    guide = Guide()
    guide.learn([first], {1, 2})
    guide.learn([dull], {1})
    guide.learn([rich], {2, 3, 4})
    assert guide.choose([first, dull, rich], 1) == [rich]
    assert guide.choose([dull, rich, rich, untried], 2) == [rich, untried]


def test_only_lines_of_the_backend_are_recorded():
    with lines_reached() as lines:
        torch.compile(lambda x: x @ x, options={"fx_graph_cache": False})(HALVES[:, :3])
    files = {file.partition("/torch/")[2] for file, _ in lines}
    assert "_inductor/lowering.py" in files
    assert all(file.startswith("_inductor/") for file in files)


@pytest.mark.parametrize(("theme", "modes"), [("views", (False, False)), ("inference", (False, True))])
def test_a_theme_is_compiled_in_its_grad_mode(backend_that, theme, modes):
    seen = set()

    def noting(graph, inputs):
        seen.add((torch.is_grad_enabled(), torch.is_inference_mode_enabled()))
        return graph(*inputs)

    Fuzzer(backend_that(noting)).check(fixed_programs(theme, 0, 2))
    assert seen == {modes}
