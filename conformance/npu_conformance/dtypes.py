"""Names of dtypes. They are plain text, so that options can be checked without loading torch."""

from npu_conformance.errors import unknown_choice

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")
OTHERS = ("float64", "complex64", "complex128")
ALL = FLOATS + INTEGERS + OTHERS

_ALIASES = {
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "cfloat": "complex64",
    "cdouble": "complex128",
}


def dtype_name(dtype: object) -> str:
    """The name that test ids use for a torch.dtype, or for any usual spelling of one."""
    name = str(dtype).lower().removeprefix("torch.")
    if isinstance(dtype, str) and name not in ALL and name not in _ALIASES:
        raise ValueError(unknown_choice("dtype", dtype, ALL))
    return _ALIASES.get(name, name)
