import pytest
import torch

from npu_conformance.check.checker import Checker
from npu_conformance.check.compare import Compare
from npu_conformance.errors import CheckFailed
from npu_conformance.targets.cpu import CpuTarget
from npu_conformance.torch_internals import dynamo


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    yield
    dynamo.forget_compiled_code()


@pytest.fixture(autouse=True)
def _one_thread():
    """Beside other busy workers, torch's threads make many small operators several times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def checker():
    """Eager checks on the host. A test plants a fault by giving the right function as the reference of a wrong one."""
    return Checker(CpuTarget(), torch.device("cpu"))


@pytest.fixture
def verdict(checker):
    def check(device_side, right, *args):
        try:
            Compare(checker).using(reference=right)(device_side, *args)
        except CheckFailed as failure:
            check.failure = failure
            return failure.outcome.value
        return "pass"

    return check


@pytest.fixture
def backend_that(checker):
    """Gives the checker a backend that runs the captured graph through `run_graph(graph, inputs)`."""

    def register(run_graph):
        name = f"faulty_{id(run_graph)}_{len(torch._dynamo.list_backends(exclude_tags=()))}"
        register.compiles = 0

        def backend(graph, example_inputs):
            register.compiles += 1
            return lambda *inputs: run_graph(graph, inputs)

        torch._dynamo.register_backend(backend, name=name)
        checker.backend = name
        return checker

    return register
