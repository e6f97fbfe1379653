"""What `diff` says of time, memory and the traits of the arithmetic."""

import json

import pytest
from report_builders import op, run_of, saved

from npu_reports.analysis.traits import traits_of

MIB = 1 << 20


@pytest.fixture(params=["results.jsonl", "junit.xml"])
def diff(request, tmp_path, npu_report):
    """The exit status without and with --strict, and the changes by kind."""

    def diff(old, new, **environment):
        runs = {"old": run_of(*old), "new": run_of(*new, **environment)}
        paths = [saved(run, tmp_path / name) / request.param for name, run in runs.items()]
        status, said = npu_report("diff", *paths, "--format=json")
        kinds = {key: value for key, value in json.loads(said).items() if isinstance(value, list) and value}
        changes = {key: [(each["name"], each["old"], each["new"]) for each in value] for key, value in kinds.items()}
        changes.pop("environment", None)
        return (status, npu_report("diff", *paths, "--strict")[0]), changes

    return diff


def costing(seconds, memory=0, warm_up=0.0, name="sin", dtype="float32"):
    return op(name, dtype=dtype, device_seconds=seconds, warm_up_seconds=warm_up, peak_memory=memory)


def test_more_time_and_memory_fail_a_strict_diff(diff):
    test = costing(0).id
    assert diff([costing(0.03)], [costing(5.0, 512 * MIB)]) == (
        (0, 1),
        {"slower": [(test, "0.03 s", "5 s")], "more_memory": [(test, "0.0 MiB", "512.0 MiB")]},
    )


@pytest.mark.parametrize(
    ("old", "new", "environment"),
    [
        (costing(0.001, 512), costing(0.3, MIB), {}),
        (costing(10.0, 1000 * MIB), costing(15.0, 1100 * MIB), {}),
        (costing(0.1), costing(0.1, warm_up=9.0), {}),
        (costing(0.0, warm_up=4.0), costing(3.0), {}),
        (op("sin"), costing(5.0, 512 * MIB), {}),
        (costing(0.1), costing(5.0, 512 * MIB), {"level": "full"}),
    ],
    ids=["small", "a small share", "a cold cache", "no longer a warm-up", "not measured before", "more cases"],
)
def test_what_is_no_growth(diff, old, new, environment):
    assert diff([old], [new], **environment) == ((0, 0), {})


def test_short_tests_count_together(diff):
    def run(of_sin, of_others):
        sines = [costing(of_sin, dtype=f"int{number}") for number in range(10)]
        return [*sines, *(costing(of_others, name=f"op{number}") for number in range(20))]

    assert diff(run(0.01, 0.01), run(0.2, 0.01))[1] == {"slower": [("operator sin", "0.1 s", "2 s")]}
    assert diff(run(0.01, 0.01), run(0.05, 0.05))[1] == {"slower": [("all other tests", "0.3 s", "1.5 s")]}


def probing(value, backend=None, name="subnormals.float32"):
    return op(name, backend=backend, properties={f"npu_trait.{name}": value, "other": value})


def test_a_trait_that_changes_is_listed(diff):
    old, new = [probing("kept"), probing("even", name="ties")], [probing("flushed"), probing("even", name="ties")]
    assert diff(old, new) == ((0, 0), {"changed_traits": [("subnormals.float32", "kept", "flushed")]})


def test_a_trait_says_which_side_has_which_value():
    results = [probing("kept"), probing("flushed", "ascendc"), probing("kept", "triton")]
    assert traits_of(results) == {"subnormals.float32": "flushed (ascendc), kept (eager and triton)"}
