"""What a real card would refuse or count differently. The host and mocks take its place here."""

from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode

from npu_conformance import OutsideLimits, check_refused
from npu_conformance.cases import Case, call_module, named_tensors
from npu_conformance.check.checker import Checker
from npu_conformance.check.error_inputs import BadCall
from npu_conformance.errors import CheckFailed
from npu_conformance.operators import all_modules, all_operators
from npu_conformance.targets.cpu import CpuTarget
from npu_conformance.targets.cuda import CudaTarget

META = torch.device("meta")


class LikeAscend(CpuTarget):
    def tensor_limit(self, tensor):
        return "too many dimensions" if tensor.dim() > 8 else "no float64" if tensor.dtype == torch.float64 else None


class RefusingLikeCann(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        made = func(*args, **(kwargs or {}))
        if isinstance(made, torch.Tensor) and made.is_meta and LikeAscend().tensor_limit(made):
            raise RuntimeError("EZ1001: the device cannot make this tensor")
        return made


@pytest.mark.parametrize("name", ["amax", "gather"])
def test_bad_calls_are_made_without_the_tensors_that_the_device_lacks(name):
    [operator] = [each for each in all_operators() if each.name == name]
    with RefusingLikeCann():
        with pytest.raises(RuntimeError, match="EZ1001"):
            operator.bad_calls(META)
        calls = operator.bad_calls(META, LikeAscend())
    assert len(calls) == len(operator.bad_calls(META))
    tensors = [tensor for call in calls for tensor in named_tensors(call.case.args, call.case.kwargs).values()]
    assert {(tensor.is_meta, bool(LikeAscend().tensor_limit(tensor))) for tensor in tensors} == {
        (True, False),
        (False, True),
    }


def test_a_bad_call_outside_the_limits_is_left_out():
    def bad(tensor):
        return BadCall(Case("bad", torch.mm, (tensor, tensor)), RuntimeError)

    inside, outside = bad(torch.ones(3)), bad(torch.ones([1] * 9))
    assert check_refused(LikeAscend(), torch.device("cpu"), [inside, outside]) == 1
    with pytest.raises(OutsideLimits, match="too many dimensions"):
        check_refused(LikeAscend(), torch.device("cpu"), [outside])


def test_only_cudnn_lacks_the_gradients_of_recurrent_layers_in_evaluation_mode():
    def limited(device):
        return {kind.name for kind in all_modules() if kind.gradient_limit(torch.device(device))}

    assert (limited("cuda"), limited("cpu")) == ({"RNN.eval", "GRU.eval", "LSTM.eval"}, set())


def test_workspaces_of_cublas_are_no_leak(monkeypatch):
    held = {"tensors": 100, "workspaces": 1 << 25}
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: held.pop("workspaces"), raising=False)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: sum(held.values()))
    assert CudaTarget().memory_allocated(torch.device("cuda")) == 100


def test_a_recurrent_layer_may_use_tf32_where_cudnn_allows_it():
    def in_tf32(layer, x):
        return call_module(layer, x.half().to(x.dtype))  # float16 has the mantissa of TF32

    case = Case("GRU", in_tf32, (torch.nn.GRU(8, 8).requires_grad_(False), torch.randn(3, 2, 8)), reference=call_module)
    assert "rnn" in CudaTarget().reduced_precision()
    with mock.patch.object(CpuTarget, "reduced_precision", CudaTarget.reduced_precision):
        Checker(CpuTarget(), torch.device("cpu")).check([case])
    with pytest.raises(CheckFailed):
        Checker(CpuTarget(), torch.device("cpu")).check([case])
