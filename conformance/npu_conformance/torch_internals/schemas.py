"""The parameters of an operator, read from its schemas."""

import functools
from typing import NamedTuple

import torch


class Parameter(NamedTuple):
    name: str
    type: str  # as a schema or an annotation writes it, such as "Optional[List[int]]"
    keyword_only: bool = False


@functools.cache
def overloads_of(name: str, namespace: str = "aten") -> list[list[Parameter]]:
    """The parameters of each overload that has no `out`. The list is empty for an unknown name."""
    return [
        [Parameter(each.name, str(each.real_type), each.kwarg_only) for each in schema.arguments]
        for schema in torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
        if not any(each.is_out for each in schema.arguments)
        and torch._C._dispatch_has_kernel(".".join(filter(None, (schema.name, schema.overload_name))))
    ]


def foreach_functions() -> list[str]:
    """The names of torch's functions on lists of tensors."""
    return sorted(name for name in dir(torch) if name.startswith("_foreach_"))
