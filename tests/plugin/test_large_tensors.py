import pytest

from pytest_npu import largeTensorTest

FORMS = """
    import unittest, pytest, torch
    from pytest_npu import largeTensorTest

    @largeTensorTest("512 MiB")
    def test_fits(npu_device): ...

    @largeTensorTest("12GB")
    def test_too_large(npu_device): ...

    @largeTensorTest(2 << 30, "npu")
    def test_bare_npu(): ...

    @largeTensorTest("2GB", "cuda")
    def test_written_for_cuda(): ...

    @largeTensorTest("1MB", "cpu")
    def test_host_fits(): ...

    @largeTensorTest("999TB", "cpu")
    @largeTensorTest("1MB")
    def test_host_too_small(): ...

    @pytest.mark.parametrize("size", [1, 2 << 30])
    @largeTensorTest(lambda size: size)
    def test_callable(npu_device, size): ...

    @pytest.fixture
    def never():
        raise AssertionError("a fixture ran before the gate")

    @pytest.mark.large_tensor("2GB")
    def test_marker(never): ...

    @pytest.mark.large_tensor("1MB", host="999TB")
    def test_marker_host(): ...

    @pytest.mark.parametrize("size", ["1MB", "2GB"])
    @pytest.mark.large_tensor(lambda size: size)
    def test_marker_callable(size): ...

    @pytest.mark.large_tensor("a lot")
    def test_bad_size(): ...

    @pytest.fixture
    def garbage(npu_device):
        cycle = [torch.empty(800 << 20, dtype=torch.uint8, device=npu_device)]
        cycle.append(cycle)

    @largeTensorTest("700MB")
    def test_garbage_is_collected(garbage): ...

    @pytest.fixture
    def halved(npu_device):
        torch.npu.set_per_process_memory_fraction(0.5, npu_device)
        yield
        torch.npu.set_per_process_memory_fraction(1.0, npu_device)

    @largeTensorTest("700MB")
    def test_fraction(halved): ...

    @pytest.fixture
    def older_wheel(monkeypatch):
        monkeypatch.delattr(torch.npu, "get_per_process_memory_fraction")

    @largeTensorTest("700MB")
    def test_no_fraction(older_wheel): ...

    class Case(unittest.TestCase):
        size = 2 << 30

        @largeTensorTest("1MB")
        def test_fits(self): ...

        @largeTensorTest(lambda self: self.size)
        def test_callable(self): ...

        @pytest.mark.large_tensor("2GB")
        def test_marker(self): ...

    class OnHost(unittest.TestCase):
        device = "cpu"

        @largeTensorTest("2GB")
        def test_own_device(self): ...
"""


def test_every_form(lab):
    lab.write(FORMS)
    done = lab.pytest("--npu-sim-memory=1GB", "--npu-max-reruns=0")
    by_outcome = {}
    for name, outcome in done.outcomes.items():
        by_outcome.setdefault(outcome, set()).add(name.replace("test_", ""))
    assert by_outcome == {
        "pass": {"fits", "host_fits", "callable[1]", "marker_callable[1MB]", "garbage_is_collected", "no_fraction"}
        | {"Case::fits", "OnHost::own_device"},
        "skipped": {"too_large", "bare_npu", "written_for_cuda", "host_too_small", "callable[2147483648]", "marker"}
        | {"marker_host", "marker_callable[2GB]", "fraction", "Case::callable", "Case::marker"},
        "fail": {"bad_size"},
    }
    assert (
        "needs 12.0 GiB (12884901888 bytes), 1.0 GiB (1073741824 bytes) free" in done.results["test_too_large"].message
    )
    assert "'a lot' is not a size" in done.results["test_bad_size"].message


def test_a_bad_size_is_refused_where_it_is_written():
    with pytest.raises(ValueError, match="'12 gigs' is not a size"):
        largeTensorTest("12 gigs")


CROWDED = """
    import os, pathlib, time, pytest, torch

    @pytest.fixture(scope="session", autouse=True)
    def all_three_workers_are_up():
        pathlib.Path(f"up-{os.getpid()}").touch()
        while len(list(pathlib.Path().glob("up-*"))) < 3:
            time.sleep(0.01)

    @pytest.mark.parametrize("n", range(3))
    def test_first(n): ...

    @pytest.mark.npu_timeout(TIMEOUT)
    @GATE
    @pytest.mark.parametrize("n", range(8))
    def test_large(npu_device, n):
        held = torch.empty(700 << 20, dtype=torch.uint8, device=npu_device)
        time.sleep(HOLD if n < 3 else 0)
"""
SHARED_CARD = ["-n3", "--npu-workers-per-card=3", "--npu-sim-cards=1", "--npu-sim-memory=1GB", "--npu-max-reruns=0"]


def test_eight_large_tests_take_turns_on_one_card_and_waiting_is_not_timed(lab):
    # The third in line waits six seconds and then holds for three, under a limit of eight.
    lab.write(CROWDED.replace("GATE", 'pytest.mark.large_tensor("700MB")').replace("TIMEOUT", "8").replace("HOLD", "3"))
    assert set(lab.pytest(*SHARED_CARD).outcomes.values()) == {"pass"}


def test_without_the_gate_they_run_out_of_memory(lab):
    lab.write(CROWDED.replace("GATE", "pytest.mark.npu_cards(1)").replace("TIMEOUT", "0").replace("HOLD", "2"))
    assert any("out of memory" in result.message for result in lab.pytest(*SHARED_CARD).results.values())


def test_a_refused_request_leaves_a_test_the_memory_that_it_held(lab):
    lab.write("""
        import unittest, pytest
        from pytest_npu.execution import memory_gate

        @pytest.mark.large_tensor("1MB")
        def test_it(npu_device):
            with pytest.raises(unittest.SkipTest), memory_gate.hold_for_call([("1TB", None, False)], (), {}):
                pass
            assert memory_gate._process_lease.lease is not None
    """)
    assert lab.pytest("--npu-target=sim", "-n0").outcomes == {"test_it": "pass"}
