"""What takes a whole process, or several. This one only imports torch; its forks install the simulator."""

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time

import pytest
import torch

import npu_sim
from npu_sim import Machine, SimulatorError
from npu_sim.faults import never_fired

FORK = multiprocessing.get_context("fork")
MB = 1 << 20


@contextlib.contextmanager
def started(function, *args):
    process = FORK.Process(target=function, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(function, *args):
    with started(function, *args) as process:
        process.join(300)
        return process.exitcode


def in_a_fork(function):
    """Run `function` now. A failed assertion in it is printed to stderr."""
    assert exit_code(function) == 0


def install(machine, visible):
    os.environ["ASCEND_RT_VISIBLE_DEVICES"] = visible
    npu_sim.install(machine)


def allocate(size, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def four_ones(device="npu"):
    return torch.ones(4, device=device).sum().item()


def test_install_reads_the_environment_and_imports_no_compiler():
    @in_a_fork
    def _():
        os.environ.update(Machine(cards=16, memory=MB).environment())
        npu_sim.install()
        assert torch.npu.device_count() == 16 and torch.npu.mem_get_info("npu:15") == (MB, MB)
        assert four_ones() == 4 and not {"torch._dynamo", "torch._inductor"} & set(sys.modules)


def test_no_visible_card():
    @in_a_fork
    def _():
        install(Machine(), "1,0")
        assert torch.npu.device_count() == 0 and not torch.npu.is_available()
        for use in (four_ones, lambda: torch.ones(1).npu(), lambda: torch.UntypedStorage(1, device="npu")):
            with pytest.raises(RuntimeError, match="0 cards are visible"):
                use()


def test_privateuse1_is_taken():
    @in_a_fork
    def _():
        torch.utils.rename_privateuse1_backend("other")
        with pytest.raises(SimulatorError, match="'other' has taken it"):
            npu_sim.install(Machine())


def test_a_refused_install_can_be_corrected(tmp_path):
    (tmp_path / "file").touch()

    @in_a_fork
    def _():
        with pytest.raises(SimulatorError, match="names no ATen operator"):
            npu_sim.install(Machine(faults=("crash:nothing",)))
        with pytest.raises(SimulatorError, match=r"Cannot start the simulated machine.*file"):
            npu_sim.install(Machine(state=tmp_path / "file"))
        npu_sim.install(Machine())
        assert four_ones() == 4


def test_a_damaged_extension_is_named(tmp_path):
    damaged = tmp_path / "sim" / npu_sim.build.ensure_built().name
    damaged.parent.mkdir()
    damaged.write_text("not a library")

    @in_a_fork
    def _():
        os.environ["PYTEST_NPU_CACHE"] = str(tmp_path)
        with pytest.raises(SimulatorError, match=f"Delete {damaged} to build it again"):
            npu_sim.install(Machine())


def test_processes_share_a_physical_card_until_one_dies(tmp_path):
    machine = Machine(cards=3, memory=10 * MB, state=tmp_path)
    theirs, ours = FORK.Pipe()

    def hold():
        install(machine, "2")
        held = allocate(7 * MB)
        theirs.send(held.numel())
        signal.pause()

    def observe(holder_pid):
        install(machine, "1,2")
        mine = allocate(MB, "npu:1")
        assert [torch.npu.mem_get_info(card)[0] for card in (0, 1)] == [10 * MB, 2 * MB]
        assert torch.npu.memory_allocated(1) == mine.numel()
        with pytest.raises(torch.OutOfMemoryError, match=f"{2 * MB} free"):
            allocate(2 * MB + 1, "npu:1")
        os.kill(holder_pid, signal.SIGKILL)
        theirs.recv()
        allocate(9 * MB, "npu:1")
        assert torch.npu.mem_get_info(1)[0] == 9 * MB

    with started(hold) as holder:
        assert ours.poll(60)
        with started(observe, holder.pid) as observer:
            multiprocessing.connection.wait([holder.sentinel, observer.sentinel], 60)
            holder.join(10)
            ours.send("it is dead")
            observer.join(60)
            assert observer.exitcode == 0


def test_racing_processes_never_overfill_a_card(tmp_path):
    machine = Machine(cards=1, memory=100, state=tmp_path)
    holders, start = FORK.Value(ctypes.c_int), FORK.Barrier(3)

    def race():
        npu_sim.install(machine)
        start.wait(60)
        wins = 0
        while wins < 200:
            with contextlib.suppress(torch.OutOfMemoryError):
                block = allocate(60)
                holders.value = os.getpid()
                time.sleep(0.0001)
                assert holders.value == os.getpid()
                wins += 1
                del block

    with started(race) as a, started(race) as b, started(race) as c:
        for process in (a, b, c):
            process.join(120)
        assert [a.exitcode, b.exitcode, c.exitcode] == [0, 0, 0]


def test_a_fork_does_not_free_its_parent_s_bytes(tmp_path):
    machine = Machine(cards=1, memory=MB, state=tmp_path)
    theirs, ours = FORK.Pipe()

    def hold():
        npu_sim.install(machine)
        held = [allocate(1000)]
        theirs.send(exit_code(held.clear))
        signal.pause()

    with started(hold):
        assert ours.poll(60) and ours.recv() == 0

        @in_a_fork
        def _():
            npu_sim.install(machine)
            assert torch.npu.mem_get_info()[0] == MB - 1000


@pytest.mark.parametrize("first_use", [four_ones, lambda: torch.npu.synchronize()], ids=["operator", "synchronize"])
def test_poison_raises_once_and_then_drops_work(first_use):
    @in_a_fork
    def _():
        npu_sim.install(Machine())
        x = torch.ones(1, 1, 4, device="npu")
        npu_sim.poison()
        with pytest.raises(RuntimeError, match=r"(?s)The process exits for this inner error.*507035"):
            first_use()
        torch.npu.synchronize()
        assert four_ones() != 4 and four_ones("npu:1") != 4
        assert torch.ones(4, dtype=torch.int64).npu().sum().item() != 4 and torch.conv1d(x, x).item() != 4
        assert x.add_(1).tolist() == [[[1] * 4]]


def test_silent_poison():
    @in_a_fork
    def _():
        npu_sim.install(Machine())
        npu_sim.poison(silent=True)
        torch.npu.synchronize()
        assert four_ones() != 4


@pytest.mark.parametrize(("fault", "errors"), [("poison", 1), ("poison-silent", 0)])
def test_an_operator_poisons(fault, errors):
    @in_a_fork
    def _():
        machine = Machine(faults=(fault,))
        npu_sim.install(machine)
        assert four_ones() == 4 and never_fired(machine) == [f"{fault}:tanh"]
        x, raised = torch.zeros(1, device="npu"), 0
        for _ in range(2):
            result = x.tanh()
            try:
                torch.npu.synchronize()
            except RuntimeError:
                raised += 1
        assert raised == errors and result.item() != 0 and four_ones() != 4 and never_fired(machine) == []


def test_a_dead_card_is_a_physical_one_and_fires_when_used(tmp_path):
    machine = Machine(cards=4, faults=("dead-card:2",), state=tmp_path)

    @in_a_fork
    def _():
        install(machine, "0,1,3")
        assert [four_ones(f"npu:{card}") for card in range(3)] == [4, 4, 4]

    @in_a_fork
    def _():
        install(machine, "1,2")
        assert four_ones("npu:0") == 4 and never_fired(machine) == ["dead-card:2"]
        with pytest.raises(RuntimeError, match="507035"):
            four_ones("npu:1")
        assert four_ones("npu:1") != 4 and four_ones("npu:0") == 4

    assert never_fired(machine) == []


def call_tanh(machine, wrap=lambda function: function):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # pytest's handler would print a stack
    npu_sim.install(machine)
    wrap(lambda x: x.tanh() + 1)(torch.zeros(67, device="npu"))


def test_a_crash_is_recorded_before_it_happens(tmp_path):
    machine = Machine(faults=("crash", "leak:sin"), state=tmp_path)
    assert exit_code(call_tanh, machine) == -signal.SIGSEGV
    assert never_fired(machine) == ["leak:sin"]


def test_a_crash_in_a_kernel_of_an_inductor_that_was_imported_first(tmp_path):
    machine = Machine(faults=("crash-compiled",), state=tmp_path)

    def compile_and_crash():
        import torch._inductor.compile_fx

        call_tanh(machine, lambda function: torch.compile(function, options={"npu_backend": "dvm"}))

    assert exit_code(compile_and_crash) == -signal.SIGSEGV
    assert never_fired(machine) == []


@pytest.mark.parametrize(("fault", "other_threads_run"), [("hang", True), ("hang-gil", False)])
def test_hangs(fault, other_threads_run, tmp_path):
    machine = Machine(faults=(fault,), state=tmp_path)
    ticks = FORK.RawValue(ctypes.c_int)

    def tick():
        while True:
            ticks.value += 1
            time.sleep(0.01)

    def hang():
        threading.Thread(target=tick).start()
        call_tanh(machine)

    with started(hang) as process:
        while never_fired(machine):
            assert process.is_alive()
            time.sleep(0.01)
        time.sleep(0.5)
        before = ticks.value
        time.sleep(0.5)
        assert process.is_alive() and (ticks.value > before) == other_threads_run
