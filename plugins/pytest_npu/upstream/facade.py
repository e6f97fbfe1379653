"""torch.npu_as_cuda: what a translated test finds in place of torch.cuda. The real torch.cuda is left alone."""

# No postponed annotations here: TorchScript reads those of the queries.
import functools
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn, TypeVar

import torch

from pytest_npu.upstream import missing
from pytest_npu.upstream.translation import FACADE, INDUCTOR_UTILS

_MISSING = object()

T = TypeVar("T")


def install(device: str) -> None:
    sys.meta_path.insert(0, _Modules(device))
    importlib.import_module(FACADE)
    # `x.is_cuda` is translated to a question about `x.device`.
    packed = torch.nn.utils.rnn.PackedSequence
    if not hasattr(packed, "device"):
        packed.device = property(lambda sequence: sequence.data.device)  # type: ignore[attr-defined]


class _Modules(MetaPathFinder, Loader):
    """Makes the facade and its submodules, so that they can be imported like those of torch.cuda."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._native = getattr(torch, device)
        triton = missing.Missing(missing.NO_TRITON)
        self._own: dict[str, dict[str, Any]] = {
            "": {**_queries(self._native), **_without_nvidia(), "skip": missing.skip, "triton": triton},
            "_C": {"_cuda_getCompiledVersion": lambda: 0, "_cuda_clearCublasWorkspaces": lambda: None},
            "inductor_utils": _inductor_names(device),
            **dict.fromkeys(("amp", "amp.autocast_mode", "amp.grad_scaler"), _mixed_precision(device)),
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != FACADE and not name.startswith(FACADE + "."):
            return None
        try:
            self._original(_part_of(name))
        except ModuleNotFoundError:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        part = _part_of(module.__name__)
        vars(module).update(self._own.get(part, {}), __getattr__=functools.partial(self._look_up, part))

    @staticmethod
    def _original(part: str) -> ModuleType:
        special = {"_C": "torch._C", "inductor_utils": INDUCTOR_UTILS}
        return importlib.import_module(special.get(part, f"torch.cuda.{part}".rstrip(".")))

    def _look_up(self, part: str, name: str) -> Any:
        path = f"{part}.{name}".lstrip(".")
        if name.startswith("__"):
            raise AttributeError(name)
        if part == "inductor_utils":
            return getattr(self._original(part), name)
        original = getattr(self._original(part), name, _MISSING)
        is_submodule = isinstance(original, ModuleType) and original.__name__ == f"torch.cuda.{path}"
        if is_submodule or path in ("_C", "inductor_utils"):
            return importlib.import_module(f"{FACADE}.{path}")
        if library := missing.LIBRARY_OF_NAME.get(path.partition(".")[0]):
            return missing.Missing(missing.needs_nvidia(library)) if callable(original) else original
        if (counterpart := self._counterpart(part, name)) is not _MISSING:
            return counterpart
        if original is _MISSING and part != "_C":  # a CPU build of torch has no torch._C._cuda_*
            raise AttributeError(f"module {self._original(part).__name__!r} has no attribute {name!r}")
        is_error = isinstance(original, type) and issubclass(original, BaseException)
        if original is not _MISSING and (is_error or not callable(original)):
            return original
        return _unimplemented(name, f"{self._original(part).__name__}.{name} is not implemented for {self._device}")

    def _counterpart(self, part: str, name: str) -> Any:
        name = name.replace("CUDA", self._device.upper()).replace("cuda", self._device)
        if part == "_C":
            owners = [getattr(sys.modules.get(f"torch_{self._device}"), "_C", None)]
        elif part.partition(".")[0] == "sparse":  # its FloatTensor is not the dense one
            owners = []
        else:
            nested = functools.reduce(lambda owner, step: getattr(owner, step, None), part.split("."), self._native)
            owners = [nested, self._native]
        return next((getattr(owner, name) for owner in owners if hasattr(owner, name)), _MISSING)


def _part_of(module_name: str) -> str:
    return module_name.removeprefix(FACADE).lstrip(".")


def _unimplemented(name: str, message: str) -> type:
    """A file may import it, or derive from it. Only the tests that call it fail."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(message)

    return type(name, (), {"__new__": refuse})


def _without_nvidia() -> dict[str, Any]:
    return {
        "is_tf32_supported": lambda: False,
        "get_arch_list": list,
        "get_allocator_backend": lambda: "native",  # as opposed to cudaMallocAsync
        "ProcessGroupNCCL": missing.Missing(missing.needs_nvidia("NCCL")),  # its options are NCCL's own
        "has_magma": True,  # tests ask this to learn whether the device has linear algebra
    }


def _queries(native: Any) -> dict[str, Any]:
    """TorchScript compiles the outer functions, since it drops the defaults of one that it calls back in Python."""

    @_constant
    def device_count() -> int:
        return int(native.device_count())

    @_constant
    def current_device() -> int:
        return int(native.current_device())

    @_constant
    def has_bfloat16() -> bool:
        return bool(native.is_bf16_supported())

    @_constant
    def capability() -> tuple[int, int]:
        # 8.0 brought bfloat16. Later capabilities stand for features of NVIDIA's own.
        configured = hasattr(native, "get_device_capability") and _quietly(native.get_device_capability)
        return configured or ((8, 0) if has_bfloat16() else (7, 0))

    @torch.jit.ignore
    def wait_for(device: Any) -> None:
        native.synchronize(device)

    def is_available() -> bool:
        return True

    def is_bf16_supported(including_emulation: bool = True) -> bool:
        return has_bfloat16()

    def get_device_capability(device: Any = None) -> tuple[int, int]:
        return capability()

    def synchronize(device: Any = None) -> None:
        wait_for(device)

    def get_device_properties(device: Any = None) -> SimpleNamespace:
        return _properties(native.get_device_properties(device), *capability())

    callbacks = (device_count, current_device, get_device_properties)
    compiled = (is_available, is_bf16_supported, get_device_capability, synchronize)
    return {query.__name__: query for query in (*callbacks, *compiled)}


def _constant(query: Callable[[], T]) -> Callable[[], T]:
    """TorchScript calls it back in Python, and Dynamo takes its answer for a constant."""
    vars(query)["_dynamo_marked_constant"] = True  # torch.compiler.assume_constant_result would load Dynamo
    torch.jit.ignore(query)
    return query


def _quietly(query: Callable[[], Any]) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return query()


def _properties(native: Any, major: int, minor: int) -> SimpleNamespace:
    """torch_npu has CUDA's fields, but leaves these unfilled."""
    fields = {name: getattr(native, name) for name in dir(native) if not name.startswith("_")}
    return SimpleNamespace(**{**fields, "major": major, "minor": minor, "gcnArchName": ""})


def _mixed_precision(device: str) -> dict[str, Any]:
    def autocast(enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> Any:
        return torch.amp.autocast(device, dtype=dtype, enabled=enabled, cache_enabled=cache_enabled)

    native = getattr(getattr(torch, device), "amp", None)
    generic = {
        "autocast": autocast,
        "GradScaler": functools.partial(torch.amp.GradScaler, device),
        "custom_fwd": functools.partial(torch.amp.custom_fwd, device_type=device),
        "custom_bwd": functools.partial(torch.amp.custom_bwd, device_type=device),
    }
    return {name: getattr(native, name, fallback) for name, fallback in generic.items()}


def _inductor_names(device: str) -> dict[str, Any]:
    """For tests alone. In Inductor's own list the name would change the code that ascendc and the simulator get."""
    gpu_types = ["cuda", "mps", "xpu", "mtia", device]
    return {
        "GPU_TYPES": gpu_types,
        "get_gpu_type": lambda: device,
        "is_gpu": lambda device: device in gpu_types,
        "is_big_gpu": lambda index_or_device=0: False,
        "get_gpu_shared_memory": lambda: 0,
    }
