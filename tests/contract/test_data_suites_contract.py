"""The serialization, device, jit and large suites on the real wheel: as released, with defects, and repaired."""

import pytest
from released_wheels import THE_DEFECT
from stand_in import Mutation, StandIn

from lab import Finished
from npu_reports.expectations.matching import KNOWN, Listing
from npu_reports.expectations.parser import read_entries
from npu_reports.outcomes import Outcome

SUITES = {
    "serialization": ["test_serialization"],
    "device": ["test_device_copies", "test_device_memory", "test_device_state"],
    "jit": ["test_jit"],
    "large": ["test_large_indices", "test_large_pooling"],
}
MODULE_ONTO_A_CARD = "test_load[legacy-full-string-buffer-module]"
# Of the product of routes and payloads: each route once, each payload on one route, and all that is known to fail.
MOVED_AFTERWARDS = "legacy-full-string or legacy-full-device or legacy-full-bare_string"
LEFT_OUT = (
    f"test_load[ and not (-tensor] or zip-weights_only-none or {MOVED_AFTERWARDS})",
    f"({MOVED_AFTERWARDS}) and (state_dict or optimizer or containers)",
    f"(test_medium or another_card or not_current) and -checkpoint] and not ({MOVED_AFTERWARDS})",
    "string_from_host and not -tensor]",
    "test_load_in_a_fresh_process and not zip-weights_only",
)

LOADER = "utils/serialization.py"
_WRITING_THE_PICKLE = "\n\n    data_value = data_buf.getvalue()\n    zip_file"
_MEM_GET_INFO = "torch_npu.npu.current_device()\n    device_id = _get_device_index(device, optional={})"
DEFECTS = [
    Mutation(LOADER, "opened_file, map_location, pickle_module, ", 'opened_file, "cpu", pickle_module, '),
    Mutation(LOADER, f"del persistent_id{_WRITING_THE_PICKLE}", f"pass{_WRITING_THE_PICKLE}"),
    Mutation("utils/storage.py", "if self._cdata in memo:", "if False:"),
    Mutation("npu/__init__.py", _MEM_GET_INFO.format(True), _MEM_GET_INFO.format(False)),
]
REPAIRS = [Mutation(LOADER, "if map_location is not None and isinstance(", "if False and isinstance(")]


def run_suites(stand_in, folder, modules, *options):
    (folder / "pytest.ini").touch()
    tests = ["--pyargs", *(f"npu_suites.{module}" for module in modules)]
    run = stand_in.run("-m", "pytest", "-n0", "--npu-target=ascend", *options, *tests, cwd=folder, PYTEST_ADDOPTS=None)
    print(run.stdout, run.stderr)
    return Finished(run.returncode, run.stdout + run.stderr, folder / "npu-report")


@pytest.fixture(scope="module")
def released(stand_in, tmp_path_factory):
    modules = [module for modules in SUITES.values() for module in modules]
    selection = " and ".join(f"not ({tests})" for tests in LEFT_OUT)
    return run_suites(stand_in, tmp_path_factory.mktemp("released"), modules, "--npu-level=standard", "-k", selection)


@pytest.mark.parametrize("suite", SUITES)
def test_the_released_wheel_passes_but_for_its_known_defects(released, suite):
    results = [result for result in released.run.results.values() if result.suite == suite]
    assert [(result.id, result.message) for result in results if result.outcome.fails_run] == []
    assert any(result.outcome is Outcome.PASS for result in results)


def test_only_a_declared_limit_skips_a_test(released):
    reasons = {result.message for result in released.run.results.values() if result.outcome is Outcome.SKIPPED}
    assert reasons == {"Ascend has no float64 arithmetic"}


def test_the_run_is_green_and_says_what_stood_in(released):
    assert released.status == 0
    assert "stand-in for the CANN runtime" in released.output


def test_a_legacy_load_onto_a_card_leaves_a_module_on_the_host(released):
    result = released.results[MODULE_ONTO_A_CARD]
    assert (result.outcome, result.observed) == (Outcome.EXPECTED, Outcome.FAIL)
    assert "weight: device is cpu, not npu:0" in result.message
    assert "stays on the CPU" in result.reason


@pytest.mark.parametrize("file", ["torch_npu_serialization.toml", "torch_npu_copies.toml"])
def test_every_shipped_pattern_excuses_a_real_failure(released, file):
    listing = Listing(read_entries(KNOWN / file), {"target": "emulator", "torch_npu": "2.13.0"})
    excused = [test for test, result in released.run.results.items() if result.outcome is Outcome.EXPECTED]
    assert listing.items
    # test_known_defects_contract.py runs the minimal programs.
    assert [pattern for _, pattern in listing.unused(excused) if "test_defects.py" not in pattern] == []


def test_defects_put_back_into_the_wheel_fail_their_own_tests_and_no_others(stand_in, tmp_path):
    run = run_suites(StandIn.create(mutations=DEFECTS), tmp_path, ["test_serialization", "test_device_memory"])
    assert {name for name, result in run.results.items() if result.outcome.fails_run} == {
        *THE_DEFECT,
        "test_memory_is_free_afterwards[zip-weights_only-none-buffer]",
        "test_copy[deepcopy-shared]",
        "test_mem_get_info[bare_string]",
        "test_mem_get_info[bare_device]",
    }


def test_a_wheel_that_repairs_legacy_loads_passes_and_is_noticed(stand_in, tmp_path):
    selection = ("--npu-level=standard", "-k", "test_load[legacy-full-string- and not optimizer")
    run = run_suites(StandIn.create(mutations=REPAIRS), tmp_path, ["test_serialization"], *selection)
    assert set(run.outcomes.values()) == {"pass", "unexpected-pass"}
    assert run.outcomes[MODULE_ONTO_A_CARD] == "unexpected-pass"
