"""One function that needs most kinds of kernel, for switches that must not change a result.

Its operands are small integers, so every result is exact. Results are JSON values, and can leave a fresh process.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_conformance import CheckFailed, Outcome, recording

STATIC, THEN_DYNAMIC = (6,), (6, 9)
_WIDTH = 16


def workload(x: Tensor, columns: Tensor, weight: Tensor, total: Tensor, scale: Tensor) -> dict[str, Tensor]:
    mixed = x * scale + columns.t()
    total.add_(mixed.sum(0))
    return {
        "a host scalar and a transposed operand": mixed,
        "a product": (mixed @ weight).relu(),
        "a concatenation": torch.cat([x + 1, x * x], 1),
        "a kernel after an eager operator": x.cumsum(1) - x,
        "another dtype": (x * 3).half(),
    }


def results(function: Callable[..., dict[str, Tensor]], device: str, row_counts: Sequence[int]) -> dict[str, Any]:
    generator, found = torch.Generator().manual_seed(0), {}
    for rows in row_counts:
        shapes = (rows, _WIDTH), (_WIDTH, rows), (_WIDTH, _WIDTH), (_WIDTH,)
        inputs = [torch.randint(-3, 4, shape, generator=generator).float().to(device) for shape in shapes]
        outputs = {**function(*inputs, torch.tensor(rows - 4.0)), "the input that is written": inputs[-1]}
        for name, output in outputs.items():
            found[f"{name}, for {rows} rows"] = [str(output.dtype), list(output.shape), output.cpu().tolist()]
    return found


def compiled_results(device: str, arguments: dict[str, Any], row_counts: Sequence[int]) -> dict[str, Any]:
    with recording() as record:
        found = results(torch.compile(workload, **arguments), device, row_counts)
    if not record.graphs:
        raise CheckFailed(Outcome.NOT_COMPILED, "no graph was compiled")
    return found


def require_right(found: dict[str, Any], row_counts: Sequence[int]) -> None:
    __tracebackhide__ = True
    expected = results(workload, "cpu", row_counts)
    if wrong := [name for name in expected if found[name] != expected[name]]:
        details = [f"got {found[wrong[0]]}", f"expected {expected[wrong[0]]}"]
        raise CheckFailed(Outcome.WRONG_COMPILED, f"these results differ from the CPU's: {'; '.join(wrong)}", details)
