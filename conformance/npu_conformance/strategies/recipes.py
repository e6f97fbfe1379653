"""Descriptions of tensors and of what holds them. Values are made on the host and copied, so no device computes any."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import nn

Device = torch.device | str


class Recipe(Protocol):
    def build(self, device: Device) -> Any:
        """A new object with its tensors on `device`."""


@dataclass(frozen=True)
class Values:
    """`ordinary` values survive a cast to any dtype. `extreme` ones are at a dtype's ends, and `nonfinite` beyond."""

    dtype: torch.dtype = torch.float32
    kind: str = "ordinary"
    seed: int = 0

    def make(self, count: int) -> torch.Tensor:
        if self.dtype.is_complex:
            parts = Values(self.dtype.to_real(), self.kind, self.seed).make(2 * count)
            return torch.view_as_complex(parts.view(count, 2)).clone()
        generator = torch.Generator().manual_seed(self.seed)
        numbers = torch.rand(count, generator=generator, dtype=torch.float64, device="cpu")
        if self.dtype == torch.bool:
            return numbers < 0.5
        made = (numbers * 100).to(self.dtype)
        if self.kind != "ordinary":
            special = self._special()
            made[::2] = special[(torch.arange(len(made[::2]), device="cpu") + self.seed) % len(special)]
        return made

    def _special(self) -> torch.Tensor:
        if not self.dtype.is_floating_point:
            ends = torch.iinfo(self.dtype)
            return torch.tensor([ends.min, ends.max, ends.max - 1, 0], dtype=self.dtype, device="cpu")
        info = torch.finfo(self.dtype)
        nonfinite = [math.nan, math.inf, -math.inf, -math.nan] if self.kind == "nonfinite" else []
        subnormal = info.smallest_normal * info.eps
        return torch.tensor([*nonfinite, -0.0, info.max, info.min, subnormal], dtype=self.dtype, device="cpu")


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def extent(self) -> int:
        """The number of elements that its storage must have."""
        if 0 in self.shape:
            return self.offset
        return self.offset + 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    def over(self, storage: torch.Tensor) -> torch.Tensor:
        return storage.as_strided(self.shape, self.strides, self.offset).detach()


@dataclass(frozen=True)
class Dense:
    """A tensor that fills its storage. It is allocated with `shape`, and then permuted by `order`."""

    shape: tuple[int, ...]
    values: Values = Values()
    order: tuple[int, ...] | None = None

    def build(self, device: Device) -> torch.Tensor:
        tensor = self.values.make(math.prod(self.shape)).view(self.shape).to(device)
        return tensor.permute(self.order).detach() if self.order else tensor.detach()


@dataclass(frozen=True)
class View:
    """A tensor with any strides and offset, in a storage that goes on for `slack` elements after it."""

    layout: Layout
    values: Values = Values()
    slack: int = 0

    def build(self, device: Device) -> torch.Tensor:
        return self.layout.over(self.values.make(self.layout.extent + self.slack).to(device))


@dataclass(frozen=True)
class SharedViews:
    """A list of tensors on one storage."""

    layouts: tuple[Layout, ...]
    values: Values = Values()

    def build(self, device: Device) -> list[torch.Tensor]:
        storage = self.values.make(max(layout.extent for layout in self.layouts)).to(device)
        return [layout.over(storage) for layout in self.layouts]


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    strides = [2 * step for step in tensor.stride()]
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def _grown(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0).resize_(tensor.shape).copy_(tensor)


# torch_npu keeps a shape and a dtype with each storage, and saves by those. These make the tensor's differ from them.
REMAKES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "flattened": lambda tensor: tensor.view(-1),
    "as-bytes": lambda tensor: tensor.view(-1).view(torch.uint8),
    "shrunk": lambda tensor: tensor.resize_(tensor.numel() // 2),
    "grown": _grown,
    "with-gaps": _with_gaps,
}


@dataclass(frozen=True)
class Remade:
    """A contiguous tensor that has since been changed on the device, in one of the ways of `REMAKES`."""

    how: str
    shape: tuple[int, ...]
    values: Values = Values()

    def build(self, device: Device) -> torch.Tensor:
        return REMAKES[self.how](Dense(self.shape, self.values).build(device)).detach()


@dataclass(frozen=True)
class Trainable:
    """A Parameter, or a plain leaf that requires its gradient."""

    data: Dense | View
    parameter: bool = True
    requires_grad: bool = True

    def build(self, device: Device) -> torch.Tensor:
        data = self.data.build(device)
        return nn.Parameter(data, self.requires_grad) if self.parameter else data.requires_grad_(self.requires_grad)


LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "linear": lambda width: nn.Linear(width, width),
    "convolution": lambda width: nn.Conv2d(width, 2, 3),
    "batch-norm": nn.BatchNorm2d,
    "layer-norm": nn.LayerNorm,
    "embedding": lambda width: nn.Embedding(3, width),
}


@dataclass(frozen=True)
class Module:
    """A Sequential of `LAYERS`. If `tied`, one more layer shares the first one's weight."""

    layers: tuple[str, ...] = ("linear",)
    width: int = 2
    values: Values = Values()
    tied: bool = False

    def build(self, device: Device) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            module = nn.Sequential(*(LAYERS[name](self.width) for name in self.layers + self.layers[:1] * self.tied))
        module.to(self.values.dtype)
        for index, tensor in enumerate(module.state_dict().values()):
            tensor.copy_(
                Dense(tensor.shape, Values(tensor.dtype, self.values.kind, self.values.seed + index)).build("cpu")
            )
        module.to(device)
        if self.tied:
            module[-1].weight = module[0].weight
        return module


@dataclass(frozen=True)
class StateDict:
    module: Module = Module()

    def build(self, device: Device) -> dict[str, Any]:
        return self.module.build(device).state_dict()


OPTIMIZERS: dict[str, Callable[[Any], torch.optim.Optimizer]] = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, amsgrad=True),
    "rmsprop": lambda parameters: torch.optim.RMSprop(parameters, centered=True),
}


@dataclass(frozen=True)
class OptimizerState:
    """An optimizer's state_dict after one step. Its step counts stay on the host, so it mixes devices."""

    optimizer: str = "adamw"
    module: Module = Module()

    def build(self, device: Device) -> dict[str, Any]:
        parameters = list(self.module.build("cpu").parameters())
        stepped = OPTIMIZERS[self.optimizer](parameters)
        for parameter in parameters:
            parameter.grad = parameter.detach() / 100
        stepped.step()
        optimizer = OPTIMIZERS[self.optimizer](self.module.build(device).parameters())
        optimizer.load_state_dict(stepped.state_dict())
        return optimizer.state_dict()


@dataclass(frozen=True)
class Plain:
    value: object

    def build(self, device: Device) -> object:
        return self.value


@dataclass(frozen=True)
class Repeated:
    """A list that holds one object twice."""

    item: Recipe

    def build(self, device: Device) -> list[Any]:
        return [self.item.build(device)] * 2


class Pair(NamedTuple):
    first: Any
    rest: list[Any]


@dataclass
class Holder:
    items: list[Any]


def _by_key(items: list[Any]) -> dict[str, Any]:
    return {f"key{index}": item for index, item in enumerate(items)}


CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "dict": _by_key,
    "ordered-dict": lambda items: collections.OrderedDict(_by_key(items)),
}
# `weights_only` refuses these.
RECORDS: dict[str, Callable[[list[Any]], Any]] = {
    "named-tuple": lambda items: Pair(items[0], items[1:]),
    "dataclass": Holder,
}


@dataclass(frozen=True)
class Container:
    """One of `CONTAINERS` or `RECORDS`."""

    kind: str
    items: tuple[Recipe, ...]

    def build(self, device: Device) -> Any:
        return {**CONTAINERS, **RECORDS}[self.kind]([item.build(device) for item in self.items])
