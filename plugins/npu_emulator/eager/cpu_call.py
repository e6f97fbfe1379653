"""One call of an operator on the CPU, whose values then go into the outputs that torch_npu's wrapper made."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from npu_emulator import gaps, native, streams
from npu_emulator.errors import NotEmulated
from npu_emulator.host_memory import CPU, on_host, view_like, write_values

_WRITTEN_UNDECLARED = ("running_mean", "running_var")  # batch norm's schemas do not mark these as written
_BASE_FORMATS = (0, 1, 2, 27, 30)
_TORCH = ctypes.PyDLL("libtorch_python.so")


class CpuCall:
    """It reads device memory through host views, writes only to copies, and holds no device tensor.

    `result` and `error` are set by `run`, which a captured graph calls at each replay and not before.
    """

    def __init__(self, op: OpOverload, on_cpu: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]):
        self.result: Any = None
        self._error: Exception | None = None
        self._op, self._on_cpu = op, on_cpu
        self._is_backward = "_backward" in op.name()
        self._views: dict[int, Tensor] = {}
        self._copies: dict[int, Tensor] = {}
        self._has_run = False
        self._seed = _seed(args, kwargs) if torch.Tag.nondeterministic_seeded in op.tags else None
        self._args, self._kwargs = _mapped(self._host_argument, args), _mapped(self._host_argument, kwargs)
        self._written = _written(op, self._args, self._kwargs)

    def run(self) -> None:
        args, kwargs = self._args, self._kwargs
        if self._written:
            self._copies = self._copies_to_write()
            args, kwargs = (_mapped(lambda value: self._copies.get(id(value), value), each) for each in (args, kwargs))
        self._has_run = True
        try:
            # A call from C++ arrives with the caller's modes still on, such as a default device.
            with _seeded(self._seed), torch._C.DisableTorchFunction():
                self.result = self._on_cpu(*args, **kwargs)
        except Exception as error:
            self._error = error.with_traceback(None)  # its frames would keep device memory alive

    def _copies_to_write(self) -> dict[int, Tensor]:
        """By the id of the view. Arguments that share memory with a written one share its copy."""
        copies = {}
        outs = {id(each) for each in _written(self._op, (), self._kwargs)}
        for address in dict.fromkeys(map(_address, self._written)):
            views = [each for each in self._views.values() if _address(each) == address]
            if len(views) == 1 and id(views[0]) in outs:  # some of the CPU's kernels ignore the strides of out=
                copies[id(views[0])] = views[0].clone(memory_format=torch.contiguous_format)
            else:
                storage = views[0].untyped_storage().clone()
                copies |= {id(each): view_like(each, storage) for each in views}
        return copies

    def data_dependent_shapes(self) -> list[tuple[int, ...]]:
        """What the wrapper will ask the kernel, in order: the shape of each mask's indices, or of its results."""
        if "index" in self._op.name():
            indices = _tensors(_named(self._op, self._args, self._kwargs).get("indices"))
            return [
                (mask.dim(), int(mask.count_nonzero())) for mask in indices if mask.dtype in (torch.bool, torch.uint8)
            ]
        # unique asks for its values and its counts, which come first and third.
        return [tuple(each.shape) for each in _tensors(self.result)[::2]] or [(0,), (0,)]

    def write_into(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> bool:
        """Give the wrapper's outputs the CPU's values. Returns whether that was possible."""
        if self._error:
            return False
        if native.runtime().npuEmulatorPrivateFormatSeen() and any(map(_is_private, _tensors((args, kwargs, result)))):
            raise gaps.record("compute in a private format", str(self._op))
        written, returned = _written(self._op, args, kwargs), _leaves(result)
        places = [on_host(each) if isinstance(each, Tensor) else None for each in (*written, *returned)]

        def fill() -> None:
            self.raise_if_it_failed()
            values = [*(self._copies[id(each)] for each in self._written), *_leaves(self.result)]
            for place, value in zip(places, values, strict=False):
                if place is not None and isinstance(value, Tensor):
                    self._write(place, value)
            for place in places[len(values) :]:  # only a backward kernel would read these
                if place is not None:
                    place.zero_()

        streams.run_or_capture(fill)
        if self._is_backward or not self._has_run:
            return True
        values = _leaves(self.result)
        for ours, theirs in zip(returned[1:], values[1:], strict=False):
            if isinstance(ours, Tensor) and isinstance(theirs, Tensor) and _is_in_another_form(ours, theirs):
                ours.untyped_storage().cpu_form = theirs  # type: ignore[attr-defined]
        main = [*zip(written, (self._copies[id(each)] for each in self._written), strict=True)]
        main += zip(returned[:1], values, strict=False)
        return all(_fits(ours, theirs) for ours, theirs in main if isinstance(theirs, Tensor))

    def _write(self, place: Tensor, value: Tensor) -> None:
        """A place of another size is left as it is: that size is the wheel's answer, and the caller sees it."""
        if place.numel() == value.numel():
            write_values(place, value.reshape(place.shape))
        # Autograd sums a gradient over the axes that its input was broadcast along, unless the kernel has done so.
        elif self._is_backward and not value.numel():
            place.zero_()
        elif self._is_backward and _expands_to(place, value):
            write_values(place, value.sum_to_size(place.shape))
        elif self._is_backward and _expands_to(value, place):
            sizes = (1,) * (place.dim() - value.dim()) + value.shape
            write_values(place.zero_()[tuple(map(slice, sizes))], value.reshape(sizes))

    def raise_if_it_failed(self) -> None:
        """The wrapper accepted a call that the CPU cannot compute. Only CANN knows the result."""
        error = self._error
        if error is None:
            return
        if isinstance(error, NotEmulated):
            raise gaps.record(gaps.NO_CPU_KERNEL, f"{self._op}: {error}")
        detail = f"{self._op}: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        if isinstance(error, NotImplementedError):
            raise gaps.record(gaps.NO_CPU_KERNEL, detail)
        raise gaps.record("tell whether CANN refuses a call that the CPU refuses", detail)

    def _host_argument(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            if id(value) not in self._views:
                cpu_form = getattr(value.untyped_storage(), "cpu_form", None) if self._is_backward else None
                self._views[id(value)] = on_host(value) if cpu_form is None else cpu_form
            return self._views[id(value)]
        if isinstance(value, torch.Generator):
            return None  # see _seed
        return CPU if isinstance(value, torch.device) else value


@contextlib.contextmanager
def numbers_as_tensors() -> Iterator[None]:
    """The 3 of `x + 3` reaches Python as a number. Only under this guard of torch's does it go back as it came."""
    guard = ctypes.create_string_buffer(8)
    _TORCH._ZN5torch3jit29ToIValueAllowNumbersAsTensorsC1Eb(guard, True)
    try:
        yield
    finally:
        _TORCH._ZN5torch3jit29ToIValueAllowNumbersAsTensorsD1Ev(guard)


def _seed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | None:
    """It follows the state of the device's generator. Advancing that is the wrapper's job."""
    if streams.is_capturing():
        return None  # the state cannot be read then
    leaves = _leaves((args, kwargs))
    generator = next((leaf for leaf in leaves if isinstance(leaf, torch.Generator)), None)
    if generator is None or generator.device.type != "npu":
        npu = torch.npu  # type: ignore[attr-defined]
        current = npu.current_device()  # also creates the default generators
        devices = (leaf.device if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        index = next((each.index for each in devices if isinstance(each, torch.device) and each.type == "npu"), None)
        generator = npu.default_generators[current if index is None else index]
    return hash((generator.initial_seed(), generator.get_offset()))


@contextlib.contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    if seed is None:
        yield
        return
    saved = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(saved)


@functools.cache
def _argument_names(op: OpOverload) -> tuple[list[str], list[str]]:
    """All of them, and those that the operator writes."""
    arguments = op._schema.arguments
    written = [each.name for each in arguments if each.is_write or each.name in _WRITTEN_UNDECLARED]
    return [each.name for each in arguments], written


def _named(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(_argument_names(op)[0], args, strict=False)), **kwargs}


def _written(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    names = _argument_names(op)[1]
    return _tensors(list(map(_named(op, args, kwargs).get, names))) if names else []


def _fits(place: Any, value: Any) -> bool:
    return isinstance(place, Tensor) and isinstance(value, Tensor) and place.numel() == value.numel()


def _expands_to(small: Tensor, large: Tensor) -> bool:
    pairs = zip(reversed(small.shape), reversed(large.shape), strict=False)
    return small.dim() <= large.dim() and large.numel() > 0 and all(size in (1, other) for size, other in pairs)


def _is_in_another_form(ours: Tensor, theirs: Tensor) -> bool:
    """What is saved for the backward operator may be in the wheel's own form: a mask of bits, padded, or empty."""
    return ours.shape != theirs.shape or (ours.dtype != theirs.dtype and not theirs.is_floating_point())


def _address(tensor: Tensor) -> int:
    """Tensors with no memory share nothing."""
    return tensor.untyped_storage().data_ptr() or -id(tensor)


def _is_private(tensor: Tensor) -> bool:
    return not tensor.is_cpu and torch.ops.npu.get_npu_format(tensor) not in _BASE_FORMATS


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, (list, tuple)):
        return type(tree)([_mapped(change, item) for item in tree])
    return {key: _mapped(change, item) for key, item in tree.items()} if isinstance(tree, dict) else change(tree)


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, (list, tuple, dict)):
        return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in _leaves(item)]
    return [tree]


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in _leaves(tree) if isinstance(leaf, Tensor)]
