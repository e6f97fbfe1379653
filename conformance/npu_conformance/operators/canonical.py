"""For operators with several right answers: forms of the outputs on which all right answers agree.

Each function is given the outputs and then the operator's arguments, all on the CPU.
"""

from collections.abc import Callable
from typing import Any

import torch


def nothing(outputs: Any, *args: Any, **kwargs: Any) -> None:
    return None


def first_output(outputs: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    return outputs[0]


def _pointed_at(source: torch.Tensor, indices: torch.Tensor, dim: int) -> Any:
    """The elements that the indices name, and whether each index is within range."""
    if not source.dim() or not indices.numel():
        return indices
    if indices.dim() < source.dim():
        indices = indices.unsqueeze(dim)
    valid = (indices >= 0) & (indices < source.shape[dim])
    return source.gather(dim, indices * valid), valid


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, default: Any) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def values_at_indices(dim_position: int) -> Callable[..., Any]:
    """For (values, indices) along a dimension, which is the argument at this position after the input."""

    def canonical(outputs: Any, source: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(outputs, torch.Tensor):
            return outputs
        return outputs[0], _pointed_at(source, outputs[1], _argument(args, kwargs, dim_position, "dim", -1))

    return canonical


def sorted_by_indices(outputs: Any, source: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("stable"):
        return outputs
    values, indices = (None, outputs) if isinstance(outputs, torch.Tensor) else outputs
    dim = _argument(args, kwargs, 0, "dim", -1)
    return values, _pointed_at(source, indices, dim), indices.sort(dim).values  # each index once


def top_values(outputs: Any, source: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    values, indices = outputs
    dim = _argument(args, kwargs, 1, "dim", -1)
    if not _argument(args, kwargs, 3, "sorted", True):
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    repeats = indices.sort(dim).values.diff(dim=dim) == 0 if indices.dim() else None
    return values, _pointed_at(source, indices, dim), repeats


def pooled_values(spatial: int) -> Callable[..., Any]:
    def canonical(outputs: Any, source: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(outputs, torch.Tensor):
            return outputs
        return outputs[0], _pointed_at(source.flatten(-spatial), outputs[1].flatten(-spatial), -1)

    return canonical


def unique_in_order(outputs: Any, source: torch.Tensor, **kwargs: Any) -> Any:
    if kwargs.get("sorted", True) or kwargs.get("dim") is not None:
        return outputs
    values, *rest = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    ordered, order = values.sort()
    rebuilt = values[rest[0]] if kwargs.get("return_inverse") else None
    return ordered, rebuilt, rest[-1][order] if kwargs.get("return_counts") else None


def _product(*factors: torch.Tensor) -> torch.Tensor:
    """Multiplied in double precision, so that the only errors are those of the factors."""
    wide = torch.complex128 if any(factor.is_complex() for factor in factors) else torch.float64
    result = factors[0].to(wide)
    for factor in factors[1:]:
        result = result @ factor.to(wide)
    return result.to(factors[0].dtype)


def qr_product(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    q, r = outputs
    return r.abs() if q.dim() < 2 else (_product(q, r), r.abs(), _product(q.mH, q) + 1)


def _svd_product(u: torch.Tensor, s: torch.Tensor, vh: torch.Tensor) -> Any:
    rank = s.shape[-1]
    return s, _product(u[..., :rank], s.diag_embed(), vh[..., :rank, :]), _product(u.mH, u) + 1


def linalg_svd_product(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    return _svd_product(*outputs)


def svd_product(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    return _svd_product(outputs[0], outputs[1], outputs[2].mH)


def eigh_product(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    values, vectors = outputs
    return values, _product(vectors, values.diag_embed(), vectors.mH)


def eigenvalues_in_order(values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    # The key mixes both parts, so that the two values of a conjugate pair do not tie.
    return values.gather(-1, (values.real + values.imag / 3).argsort(-1))


def eig_product(outputs: Any, *args: Any, **kwargs: Any) -> Any:
    values, vectors = outputs
    inverse = torch.linalg.inv_ex(vectors.to(torch.complex128)).inverse
    return eigenvalues_in_order(values), _product(vectors, values.diag_embed(), inverse)
