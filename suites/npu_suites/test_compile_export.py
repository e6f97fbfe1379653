"""A program that `torch.export` made on the device computes what its module does, also after a save and a load."""

import copy
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, passes

from npu_conformance import Case, Checker, Target, call_fresh, features, forget_compiled_code, require_same_values
from npu_conformance.fused_references import npu_rms_norm
from npu_suites.helpers.compiling import Compile
from npu_suites.helpers.levels import standard

pytestmark = [pytest.mark.compile, standard]

WIDTH = 16


@pytest.fixture(autouse=True)
def _forget_the_traces() -> Iterator[None]:
    yield
    forget_compiled_code()


class Layers(nn.Module):
    """Operators that torch_npu implements or decomposes in its own way."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(4, 4, 3, padding=1)
        self.batch_norm = nn.BatchNorm1d(4)
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.layer_norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.layer_norm(self.linear(F.silu(self.batch_norm(self.convolution(x)))))
        return F.dropout(hidden @ x.mT, 0.5, self.training).softmax(-1)


class Storages(nn.Module):
    """Each kind of tensor that a saved program holds."""

    def __init__(self) -> None:
        super().__init__()
        self.transposed = nn.Parameter(torch.randn(WIDTH, 4).t())
        self.tied = self.transposed
        self.narrow = nn.Buffer(torch.randn(WIDTH).bfloat16())
        self.unsaved = nn.Buffer(torch.randn(3, WIDTH)[1], persistent=False)
        self.mask = nn.Buffer(torch.arange(WIDTH) % 3 == 0)

    def forward(self, x: Tensor) -> Tensor:
        constant = torch.tensor([[2.0], [3.0], [5.0], [7.0]], device=x.device)
        return (x * self.transposed + self.tied * constant).masked_fill(self.mask, 1) * self.narrow + self.unsaved


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.randn(4, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        output = x - self.total
        self.total.add_(x.sum(0))
        x[:, 0].mul_(2)
        return output


class Placing(nn.Module):
    """The graph itself names the device."""

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.shape[0]).to(x.device, x.dtype)
        return x * positions[:, None, None] + torch.ones(WIDTH, device=x.device) + x.cpu().flip(0).to(x.device)


class Branching(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            doubled = x * 2
        return torch.cond(x.shape[0] > 4, torch.tanh, torch.neg, (doubled,))


MODULES = {kind.__name__.lower(): kind for kind in (Layers, Storages, Stateful, Placing, Branching)}


def batches() -> list[Tensor]:
    return [torch.randn(rows, 4, WIDTH) for rows in (3, 7, 2)]


def exported(module: nn.Module, x: Tensor, strict: bool = False) -> ExportedProgram:
    return torch.export.export(copy.deepcopy(module), (x.clone(),), dynamic_shapes=[{0: Dim.AUTO}], strict=strict)


def reloaded(program: ExportedProgram) -> ExportedProgram:
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


def moved_from_the_cpu(module: nn.Module, x: Tensor) -> ExportedProgram:
    return passes.move_to_device_pass(exported(copy.deepcopy(module).cpu(), x.cpu()), x.device)


ROUTES: dict[str, Callable[[nn.Module, Tensor], ExportedProgram]] = {
    "saved": lambda module, x: reloaded(exported(module, x)),
    "strict": lambda module, x: reloaded(exported(module, x, strict=True)),
    "decomposed": lambda module, x: reloaded(exported(module, x).run_decompositions()),
    "moved": moved_from_the_cpu,
}


def called_on_each(module: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    return [module(x) for x in inputs]


def as_module(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    return called_on_each(copy.deepcopy(module), inputs)


def check_program(
    checker: Checker, device: torch.device, module: nn.Module, make: Callable[..., ExportedProgram], plain: Any = None
) -> None:
    """The batch size changes between the calls, and the state of each call reaches the next."""
    __tracebackhide__ = True

    def as_program(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
        return as_module(program, inputs)

    arguments = module.eval(), batches()
    with torch.no_grad():
        program = make(copy.deepcopy(module).to(device), arguments[1][0].to(device)).module()
        checker.check(
            [Case("three calls", as_program, arguments, reference=plain or as_module, outputs_on_device=True)]
        )


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("module", MODULES)
def test_exported_program(npu_checker: Checker, npu_device: torch.device, module: str, route: str) -> None:
    check_program(npu_checker, npu_device, MODULES[module](), ROUTES[route])


class Fused(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.npu.npu_rms_norm(x, self.weight, 0.25)[0]


@pytest.mark.parametrize("route", ["saved", "decomposed"])
def test_fused_operator(npu_checker: Checker, npu_target: Target, npu_device: torch.device, route: str) -> None:
    features.require(npu_target, features.FUSED_KERNELS, features.operator("npu_rms_norm"))

    def plain(module: Fused, inputs: list[Tensor]) -> list[Tensor]:
        return [npu_rms_norm(x, module.weight, 0.25)[0] for x in inputs]

    check_program(npu_checker, npu_device, Fused(), ROUTES[route], plain)


def test_loading_keeps_every_tensor(npu_device: torch.device) -> None:
    """Its bits, its device, and whether it is trained."""
    program = exported(Storages().to(npu_device), batches()[0].to(npu_device))
    before, after = ({**each.state_dict, **each.constants} for each in (program, reloaded(program)))
    assert after.keys() == before.keys()
    for name, tensor in before.items():
        require_same_values(after[name], tensor, name)
        assert (name, after[name].device, after[name].requires_grad) == (name, tensor.device, tensor.requires_grad)


def load_and_call(path: str) -> list[Any]:
    program = torch.export.load(path)
    output = program.module()(*program.example_inputs[0])
    return [str(output.device), output.tolist()]


def test_loading_in_a_new_process(npu_target: Target, npu_device: torch.device, tmp_path: Path) -> None:
    """Loading is the first use of the device there."""
    module, x = Storages().to(npu_device), batches()[0].to(npu_device)
    torch.export.save(exported(module, x), path := tmp_path / "program.pt2")
    assert call_fresh(npu_target, load_and_call, str(path)) == [str(npu_device), module(x).tolist()]


@pytest.mark.parametrize("module", ["layers", "stateful"])
def test_compiling_a_loaded_program(npu_checker: Checker, npu_compile: Compile, module: str) -> None:
    def compiled(module: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
        loaded = reloaded(torch.export.export(copy.deepcopy(module), (inputs[0].clone(),))).module()
        return called_on_each(npu_compile(lambda x: loaded(x), fullgraph=True), inputs)

    arguments = MODULES[module]().eval(), [torch.randn(3, 4, WIDTH) for _ in range(2)]
    with torch.no_grad():
        npu_checker.check_call(Case("two calls", as_module, arguments), compiled, None)
