"""Adapts torch.testing._internal.common_device_type: which classes a template gives, and what its decorators mean."""

import functools
import os
import unittest
from collections.abc import Callable, Iterable
from typing import Any

import torch

from pytest_npu.execution.large_tensors import largeTensorTest
from pytest_npu.execution.memory_gate import hold_for_call
from pytest_npu.upstream import missing

Test = Callable[..., Any]

_GENERIC_NAME = "privateuse1"
_CHOSEN_BY_USER = "PYTORCH_TESTING_DEVICE_ONLY_FOR"
# On test functions. functools.wraps carries them outward, so the order of the decorators does not matter.
_CUDA_ONLY = "_npu_cuda_only"
_CUDA_SKIPS = "_npu_cuda_skips"


def gate_large_tests(module: Any) -> None:
    def has_sufficient_memory(device: object, size: int) -> bool:
        try:
            with hold_for_call([(size, device, False)], (), {}):
                return True
        except unittest.SkipTest:
            return False

    module.largeTensorTest = functools.partial(largeTensorTest, inductor=module.TEST_WITH_TORCHINDUCTOR)
    module._has_sufficient_memory = has_sufficient_memory


def keep_only(module: Any, device: str) -> None:
    """Instances for the CPU and the lazy device say nothing about the target."""
    desired = module.get_desired_device_type_test_bases
    if not os.environ.get(_CHOSEN_BY_USER):
        module.get_desired_device_type_test_bases = lambda *args, **kwargs: [
            base for base in desired(*args, **kwargs) if base.device_type == device
        ]


def stand_in_for_cuda(module: Any, device: str) -> None:
    base = _test_base(module, device)
    module.device_type_test_bases[:] = [module.CPUTestBase, base]
    module.filter_desired_device_types = functools.partial(_filter_bases, device)
    module.instantiate_device_type_tests = _with_ascends_names(module.instantiate_device_type_tests, base)
    module.get_all_device_types = lambda: ["cpu", device]
    if hasattr(module, "GPU_TYPES"):
        module.GPU_TYPES = [*module.GPU_TYPES, device]
    _admit_to_cuda_only_tests(module, device)
    _note_cuda_skips(module)


def _test_base(module: Any, device: str) -> Any:
    def get_dtypes(cls: Any, test: Test) -> Any:
        generic = module.PrivateUse1TestBase._get_dtypes.__func__(cls, test)
        listed = getattr(test, "dtypes", {})
        return generic if device in listed else listed.get("cuda", generic)

    # PyTorch's own base changes its device_type when it is first set up, and with it the names of later classes.
    attributes = {
        "device_type": device,
        "device_mod": getattr(torch, device),
        "primary_device": f"{device}:0",
        "no_magma": False,
        "no_cudnn": True,
        "cudnn_version": None,
        "has_cudnn": lambda self: False,
        "_get_dtypes": classmethod(get_dtypes),
        "_should_stop_test_suite": lambda self: False,  # the worker is replaced instead
    }
    return type("TargetTestBase", (module.PrivateUse1TestBase,), attributes)


def _names(devices: str | Iterable[str] | None, device: str) -> set[str]:
    listed = [devices] if isinstance(devices, str) else devices or ()
    return {device if name == _GENERIC_NAME else name for name in listed}


def _with_target_for_cuda(devices: str | Iterable[str] | None, device: str) -> set[str]:
    return {device if name == "cuda" else name for name in _names(devices, device)}


def _filter_bases(device: str, bases: list[Any], except_for: Any = None, only_for: Any = None) -> list[Any]:
    wanted = _with_target_for_cuda(only_for, device) or {base.device_type for base in bases}
    return [base for base in bases if base.device_type in wanted - _names(except_for, device)]


def _with_ascends_names(instantiate: Callable[..., None], base: Any) -> Callable[..., None]:
    """TestFooPRIVATEUSE1.test_bar_npu_float32"""

    @functools.wraps(instantiate)
    def instantiate_for_target(
        generic_test_class: type,
        scope: dict[str, Any],
        except_for: Any = None,
        only_for: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        made: dict[str, Any] = {generic_test_class.__name__: scope.pop(generic_test_class.__name__)}
        instantiate(generic_test_class, made, except_for, only_for, *args, **kwargs)
        for name, test_class in made.items():
            if issubclass(test_class, base):
                name = test_class.__name__ = test_class.__qualname__ = (
                    generic_test_class.__name__ + _GENERIC_NAME.upper()
                )
                _apply_cuda_skips(test_class, bool(only_for) and "cpu" not in only_for)
            scope[name] = test_class

    return instantiate_for_target


def _apply_cuda_skips(test_class: type, all_cuda_only: bool) -> None:
    """On a test for CUDA alone, they are its requirements. On any other, they are NVIDIA's defects."""
    for name, test in list(vars(test_class).items()):
        if all_cuda_only or getattr(test, _CUDA_ONLY, False):
            for condition, reason in getattr(test, _CUDA_SKIPS, ()):
                if getattr(test_class, condition, True) if isinstance(condition, str) else condition is True:
                    setattr(test_class, name, unittest.skip(reason)(test))


def _admit_to_cuda_only_tests(module: Any, device: str) -> None:
    class onlyOn(module.onlyOn):
        def __init__(self, device_type: str | list[str]) -> None:
            names = _with_target_for_cuda(device_type, device)
            super().__init__(names.pop() if len(names) == 1 else sorted(names))

        def __call__(self, test: Test) -> Test:
            restricted = super().__call__(test)
            setattr(restricted, _CUDA_ONLY, "cpu" not in self.device_type)
            return restricted

    module.onlyOn = onlyOn


def _note_cuda_skips(module: Any) -> None:
    def noted(test: Test, condition: object, reason: str) -> Test:
        setattr(test, _CUDA_SKIPS, (*getattr(test, _CUDA_SKIPS, ()), (condition, reason)))
        return test

    def always(decorator: Callable[..., Any], reason: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: lambda test: noted(decorator(*args, **kwargs)(test), True, reason)

    module.skipCUDAIf.__call__ = lambda self, test: noted(module.skipIf.__call__(self, test), self.dep, self.reason)
    module.skipCUDAIfCudnnVersionLessThan = always(module.skipCUDAIfCudnnVersionLessThan, missing.needs_nvidia("cuDNN"))
    if hasattr(module, "skipCUDAIfRocmVersionLessThan"):
        module.skipCUDAIfRocmVersionLessThan = always(module.skipCUDAIfRocmVersionLessThan, "needs AMD's ROCm")
