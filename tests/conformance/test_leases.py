import subprocess
import sys
import threading

import pytest

from npu_conformance.targets.memory_leases import DoesNotFit, FreeMemory, Lease, Need
from npu_conformance.utils.byte_sizes import format_size, parse_size

HOLDER = """
import sys, pathlib
from npu_conformance.targets.memory_leases import *
lease = Lease(pathlib.Path(sys.argv[1]), [Need("card", "card", 7, lambda: FreeMemory(10, 10))])
lease.acquire(0)
print(flush=True)
input()
"""


def need(size, resource="card", free=10):
    return Need(resource, resource, size, lambda: FreeMemory(free, 10))


class Waiter(threading.Thread):
    def __init__(self, folder, *needs):
        super().__init__(daemon=True)
        self._polls = threading.Semaphore(0)
        counted = Need("polls", "", 0, lambda: self._polls.release() or FreeMemory(0, 0))
        self.lease = Lease(folder, [*needs, counted])
        self.start()
        self._polls.acquire()

    def run(self):
        self.lease.acquire(patience=0)

    def is_waiting(self):
        return all(self._polls.acquire(timeout=30) for _ in range(2)) and self.is_alive()

    def is_served(self):
        self.join(30)
        return not self.is_alive()


def test_leases_that_fit_together_do_not_wait(tmp_path):
    waiters = [Waiter(tmp_path, need(5)), Waiter(tmp_path, need(5)), Waiter(tmp_path, need(9, "other card"))]
    assert all(waiter.is_served() for waiter in waiters)


def test_turns_are_taken_in_order(tmp_path):
    first, large, small = Waiter(tmp_path, need(6)), Waiter(tmp_path, need(9)), Waiter(tmp_path, need(2))
    assert first.is_served()
    assert large.is_waiting()
    assert small.is_waiting()  # it would fit beside the first, but the large one would starve
    first.lease.release()
    assert large.is_served()
    large.lease.release()
    assert small.is_served()


def test_two_memories_asked_for_in_opposite_orders(tmp_path):
    one = Waiter(tmp_path, need(7), need(7, "host"))
    other = Waiter(tmp_path, need(7, "host"), need(7))
    assert one.is_served()
    assert other.is_waiting()
    one.lease.release()
    assert other.is_served()


def test_a_lease_dies_with_its_process(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        waiter = Waiter(tmp_path, need(7))
        assert waiter.is_waiting()
        holder.kill()
    assert waiter.is_served()


def test_memory_on_its_way_back_is_waited_for(tmp_path):
    free = iter([1, 1, 10])
    Lease(tmp_path, [Need("card", "card", 7, lambda: FreeMemory(next(free), 10))]).acquire(patience=60)
    assert next(free, None) is None


@pytest.mark.parametrize(("wanted", "patience"), [(need(11), 1e9), (need(7, free=3), 0)], ids=["never", "not now"])
def test_what_does_not_fit_says_how_much_is_free_and_holds_nothing(tmp_path, wanted, patience):
    with pytest.raises(DoesNotFit, match=rf"needs .*\({wanted.size} bytes\), .*\({wanted.measure().free} bytes\) free"):
        Lease(tmp_path, [wanted]).acquire(patience)
    assert Waiter(tmp_path, need(10)).is_served()


@pytest.mark.parametrize(
    ("size", "expected"),
    [(4096, 4096), ("12GB", 12 << 30), ("12gb", 12 << 30), ("512 MiB", 512 << 20), ("1.5G", 3 << 29), (2e3, 2000)],
)
def test_sizes(size, expected):
    assert parse_size(size) == expected
    assert parse_size(format_size(expected)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("size", ["", "GB", "12 parsecs", "-1GB", "1,5GB", -1, True, None, float("nan")])
def test_what_is_not_a_size(size):
    with pytest.raises(ValueError, match="is not a size"):
        parse_size(size)
