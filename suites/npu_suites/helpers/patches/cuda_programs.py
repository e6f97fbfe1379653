"""Probes of `transfer_to_npu`. With it and `kind="cuda"`, each must answer as it does without it and `kind="npu"`."""

import inspect
import io
from typing import Any

import torch
from torch import nn

from npu_suites.helpers.patches.answers import attempt

_SIZE = ((2,),)
_FACTORIES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("empty", "zeros", "ones", "rand", "randn", "tensor", "as_tensor"), _SIZE),
    **dict.fromkeys(("arange", "eye", "randperm", "scalar_tensor"), (2,)),
    **dict.fromkeys(("hann_window", "hamming_window", "bartlett_window", "blackman_window", "kaiser_window"), (4,)),
    **dict.fromkeys(("linspace", "logspace"), (0, 1, 3)),
    **dict.fromkeys(("tril_indices", "triu_indices"), (2, 2)),
    "full": ((2,), 1.0),
    "randint": (3, (2,)),
    "normal": (0.0, 1.0, (2,)),
    "empty_strided": ((2,), (1,)),
}
# What describes the current card, and gives the same answer each time.
_QUERIES = (
    *("get_device_name", "get_device_capability", "synchronize", "current_stream", "default_stream", "set_device"),
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "reset_peak_memory_stats"),
    *("memory_stats", "memory_summary", "mem_get_info", "get_device_properties", "get_rng_state"),
)


def _spellings(kind: str) -> list[Any]:
    return [kind, f"{kind}:0", torch.device(kind), torch.device(kind, 0), 0]


def _place(function: Any, *args: Any, **kwargs: Any) -> Any:
    return attempt(lambda: function(*args, **kwargs).device)


def factories(kind: str) -> Any:
    return {
        name: [_place(getattr(torch, name), *args, device=device) for device in _spellings(kind)]
        for name, args in _FACTORIES.items()
    }


def factories_that_copy_a_tensor(kind: str) -> Any:
    x, device = torch.ones(2), f"{kind}:0"
    like = [getattr(torch, f"{name}_like") for name in ("empty", "zeros", "ones", "rand", "randn")]
    return (
        [_place(function, x, device=device) for function in like],
        [_place(function, x, 3, device=device) for function in (torch.full_like, torch.randint_like)],
        [_place(function, (2,), device=device) for function in (x.new_empty, x.new_zeros, x.new_ones, x.new_tensor)],
        [_place(x.new_full, (2,), 1, device=device), _place(torch.fft.fftfreq, 4, device=device)],
    )


def moving_tensors(kind: str) -> Any:
    x = torch.arange(3.0)
    moved = getattr(x, kind)()
    return {
        "to": [(x.to(device), x.to(device=device, dtype=torch.half)) for device in _spellings(kind)],
        "flags": [x.to(kind, torch.half, True), x.to(torch.half, False, True), x.to(moved)],
        "method": [moved, getattr(x, kind)(0), getattr(x, kind)(non_blocking=True), moved.cpu()],
        "is there": [getattr(each, f"is_{kind}") for each in (x, moved, x.storage(), moved.storage())],
        "typed": [getattr(torch, kind).FloatTensor([1, 2]), getattr(torch, kind).LongTensor([3])],
        "pinned": x.pin_memory().is_pinned(),
    }


def moving_modules(kind: str) -> Any:
    torch.manual_seed(0)
    modules = [nn.Linear(2, 2).to(device) for device in _spellings(kind)]
    modules += [getattr(nn.BatchNorm1d(2), kind)(), getattr(nn.Linear(2, 2), kind)(0)]
    lazy = [nn.LazyLinear(2).to(kind), getattr(nn.LazyLinear(2), kind)()]
    empty = [nn.Linear(2, 2, device="meta").to_empty(device=kind), nn.Linear(2, 2, device=kind)]
    return modules, [each(torch.ones(3, device=kind)).device for each in lazy], [each.weight.device for each in empty]


def default_device(kind: str) -> Any:
    with torch.device(kind):
        inside = torch.ones(1), torch.ones(1, device="cpu")
    torch.set_default_device(kind)
    try:
        return inside, torch.ones(1), torch.get_device_module(kind).current_device()
    finally:
        torch.set_default_device(None)


def loading(kind: str) -> Any:
    torch.save(torch.arange(2), file := io.BytesIO())
    places: list[Any] = [kind, torch.device(kind, 0), {"cpu": f"{kind}:0"}]
    by_keyword = [torch.load(io.BytesIO(file.getvalue()), map_location=place) for place in places]
    by_position = [torch.load(io.BytesIO(file.getvalue()), place) for place in places]
    return by_keyword, by_position, torch.UntypedStorage(2, device=kind).device


def queries(kind: str) -> Any:
    module = getattr(torch, kind)
    torch.ones(1, device=kind)

    def types_of(name: str) -> list[Any]:
        return [attempt(lambda each=each: type(getattr(module, name)(each))) for each in _spellings(kind)[1::2]]

    with module.device(f"{kind}:0"):
        counts = module.is_available(), module.device_count(), module.current_device(), module.is_initialized()
    return counts, module.get_device_name(f"{kind}:0"), {name: types_of(name) for name in _QUERIES}


def names_of_the_device_module(kind: str) -> Any:
    """Each function that `torch.npu` exports is reached under `torch.cuda` too."""

    def origin(module: Any, name: str) -> Any:
        return getattr(inspect.unwrap(getattr(module, name)), "__module__", None)

    npu = getattr(torch, "npu")  # noqa: B009
    return {
        name: attempt(origin, getattr(torch, kind), name) for name in npu.__all__ if callable(getattr(npu, name, 0))
    }


def generators(kind: str) -> Any:
    module = getattr(torch, kind)
    generator = torch.Generator(kind).manual_seed(1)
    module.manual_seed(5)
    state = module.get_rng_state(kind)
    first = torch.rand(4, device=kind)
    module.set_rng_state(state, kind)
    return {
        "devices": [
            generator.device.type,
            torch.Generator(device=torch.device(kind, 0)).device,
            torch.Generator().device,
        ],
        "types": [isinstance(each, torch.Generator) for each in (generator, torch.default_generator, 1)],
        "repeated": torch.equal(first, torch.rand(4, device=kind)),
        "default": (module.default_generators[0].initial_seed(), module.random.get_rng_state(kind).dtype),
        "drawn": torch.rand(2, device=kind, generator=generator).device,
    }


def streams_and_events(kind: str) -> Any:
    module = getattr(torch, kind)
    side, events = module.Stream(), [torch.Event(kind), torch.Event(device=f"{kind}:0")]
    with module.stream(side):
        inside = module.current_stream() == side, torch.ones(2, device=kind) * 2
        own = side.record_event()
        for event in events:
            torch.accelerator.current_stream().record_event(event)
    module.synchronize()
    return inside, [(each.query(), isinstance(each, torch.Event)) for each in events], own.query()


def autocast(kind: str) -> Any:
    x, amp = torch.ones(2, 2, device=kind), getattr(torch, kind).amp
    blocks = [torch.autocast(kind), torch.amp.autocast(device_type=kind, dtype=torch.bfloat16), amp.autocast()]
    answers = []
    for block in (*blocks, amp.autocast_mode.autocast(), torch.autocast(kind, enabled=False)):
        with block:
            answers.append(((x @ x).dtype, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)))
    for enabled in (True, False):
        torch.set_autocast_enabled(kind, enabled)
        answers.append(((x @ x).dtype, torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)))
    return answers


def autocast_without_a_device(kind: str) -> Any:
    """These older forms mean CUDA."""
    device: Any = () if kind == "cuda" else (kind,)
    seen = []
    for enabled in (True, False):
        torch.set_autocast_enabled(*[*device, enabled])
        seen.append(torch.is_autocast_enabled(*device))
    return seen


def custom_function_under_autocast(kind: str) -> Any:
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=kind, cast_inputs=torch.float32)
        def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type=kind)
        def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
            return gradient @ gradient

    x = torch.ones(2, 2, dtype=torch.half, device=kind, requires_grad=True)
    with torch.autocast(kind):
        y = Square.apply(x)
    return y, torch.autograd.grad(y.sum(), x)


def training_step(kind: str) -> Any:
    weight = nn.Parameter(torch.ones(2, device=kind))
    scaler, optimizer = getattr(torch, kind).amp.GradScaler(init_scale=4.0), torch.optim.SGD([weight], lr=0.5)
    for batch in torch.utils.data.DataLoader(range(2), pin_memory=True):  # type: ignore[arg-type]
        scaler.scale((weight * batch.to(kind, non_blocking=True)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    return weight, scaler.get_scale()


def graphs_and_memory_tools(kind: str) -> Any:
    module = getattr(torch, kind)
    tools = ("_record_memory_history", "_snapshot", "_dump_snapshot")
    return getattr(module, f"{kind.upper()}Graph"), [getattr(module.memory, name).__module__ for name in tools]


def process_group_names(kind: str) -> Any:
    backend = "nccl" if kind == "cuda" else "hccl"
    return getattr(torch.distributed, f"is_{backend}_available")()


def compiled_function(kind: str) -> Any:
    def function(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind):
            return (x.to(kind) + torch.ones(2, 2, device=kind)) @ torch.eye(2).to(device=kind)

    return torch.compile(function, backend="aot_eager")(torch.ones(2, 2))


def file_names_are_kept(kind: str) -> Any:
    """Only a device is renamed."""
    torch.save(torch.ones(1), "trained_on_cuda.pt")
    return torch.load("trained_on_cuda.pt", kind)
