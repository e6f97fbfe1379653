"""The dtypes that CANN accepts for each ASCIR operator that torch-npu 2.13.0 can emit.

Every graph script ends with `infer_dtypes()`. That call checks each node against CANN's operator registry, before any
pass can insert a Cast. So a dtype that is missing from the registry is a compile error.

The facts come from CANN's graph-autofusion repository, under `autofuse/`:

- A2 and A3: `ascir/generator/ascir_builtin_ops_v1.cpp`
- A5: `v35/ascir/generator/ascir_builtin_ops_v2.cpp`
- The check: `compiler/py_module/pyascir_types.cpp` and `graph_metadef/graph/ascendc_ir/generator/generator.cc`

All four were read at commit 3e4d6293 (30 July 2026). The two registries were also read in later copies, of 46,436 and
78,382 characters, whose commits are unknown. The tables accept what either version accepts, so a given release of CANN
can refuse more.

One rule is wider than CANN's: on A5, bool and uint8 can be mixed in one node, and stored to each other's buffers.
CANN's support for bool differs between the two versions.
"""

_FLOAT = {"float16", "float32"}
_ANY_FLOAT = _FLOAT | {"bfloat16"}
_NUMBER = _FLOAT | {"int16", "int32"}
_SIGNED = {"int8", "int16", "int32", "int64"}
_INTEGER = _SIGNED | {"uint8", "uint16", "uint32", "uint64"}
_ANY_NUMBER = _ANY_FLOAT | _INTEGER
_MASK = {"bool", "uint8"}

_PRODUCTS = "MatMul MatMulBias BatchMatMul BatchMatMulBias"
_PREDICATES = {"Eq", "Ne", "Lt", "Le", "Gt", "Ge", "Isnan", "IsFinite", "LogicalAnd", "LogicalOr", "LogicalXor"}
_SHIFTS = ("LShift", "RShift")


def _by_name(rows: dict[str, set[str]]) -> dict[str, set[str]]:
    return {name: dtypes for names, dtypes in rows.items() for name in names.split()}


# Operator -> dtypes of its values. For an operator without operands, dtypes of its result.
_ON_A2 = _by_name(
    {
        "Data Scalar ScalarData Output Workspace": _ANY_NUMBER,
        "IndexExpr Broadcast": _ANY_NUMBER - {"bfloat16"},
        "Load Store": _ANY_NUMBER - {"uint64"},
        "Concat": _ANY_NUMBER - {"int64"},
        "Nop": _ANY_NUMBER - {"bfloat16", "int64"},
        "Transpose": _NUMBER | {"uint16", "uint32"},
        "Exp Ln Sqrt Rsqrt Reciprocal Erf Tanh Sigmoid Gelu LeakyRelu Isnan IsFinite": _FLOAT,
        "FloorDiv Axpy ClipByValue Max Min": _FLOAT,
        "Abs Sign Relu Pow TrueDiv Lt": _FLOAT | {"int32"},
        "Neg Add Sub Mul Minimum Maximum": _NUMBER,
        "Eq Ne Le Gt Ge": _FLOAT | {"int32", "int64"},
        "Sum Remainder": {"float32", "int32"},
        "Mean Prod Any All Unsupported": {"float32"},
        "Select Where": _NUMBER | {"int64"},
        "LogicalNot": _NUMBER | {"uint8"},
        "LogicalAnd LogicalOr": _NUMBER | {"uint8", "int64"},
        "BitwiseAnd": {"int16", "int32", "uint8", "uint16"},
        _PRODUCTS: _ANY_FLOAT,
    }
)
_ON_A5 = _by_name(
    {
        "Data Scalar ScalarData Output Workspace Load IndirectLoad Store Concat": _ANY_NUMBER | {"bool"},
        "Eq Ne Lt Le Gt Ge LogicalNot LogicalAnd LogicalOr LogicalXor": _ANY_NUMBER | {"bool"},
        "Broadcast": (_ANY_NUMBER - {"bfloat16"}) | {"bool"},
        "IndexExpr": _ANY_NUMBER - {"bfloat16"},
        "Arange": {"int32", "int64"},
        "Nop": _ANY_NUMBER - {"bfloat16", "int64"},
        "Transpose": (_ANY_NUMBER - {"int8", "uint8", "uint64"}) | {"bool"},
        "Exp Exp2 Expm1 Ln Log2 Log10 Log1p Sqrt Rsqrt Sigmoid Erf Erfc Erfcx Digamma Lgamma": _ANY_FLOAT,
        "Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh Atan2 Hypot CopySign": _ANY_FLOAT,
        "Floor Ceil Round Trunc TrueDiv TruncDiv Fmod Isnan IsFinite": _ANY_FLOAT,
        "Gelu LeakyRelu": _FLOAT,
        "Add Sub Minimum Maximum ClipByValue Where": _ANY_NUMBER,
        "Mul": (_ANY_NUMBER - {"uint16"}) | {"bool"},
        "FloorDiv": _ANY_NUMBER - {"bfloat16"},
        "Pow": _ANY_NUMBER - {"int64", "uint64"},
        "Neg Sum": _ANY_FLOAT | _SIGNED,
        "Abs Max Min": _ANY_FLOAT | _SIGNED | {"uint8"},
        "Sign": _ANY_FLOAT | {"int32", "int64", "uint8"},
        "Relu": _FLOAT | {"int32", "int64", "uint8"},
        "Fma Mod": _ANY_FLOAT | {"int8", "int16", "uint8"},
        "Remainder": _ANY_FLOAT | {"int32"},
        "Axpy Reciprocal": _ANY_FLOAT | {"int64", "uint64"},
        "Mean Prod Any All Unsupported": {"float32"},
        "Select": _NUMBER | {"int64"},
        "BitwiseNot BitwiseAnd BitwiseOr BitwiseXor": _INTEGER | {"bool"},
        "LShift RShift": _INTEGER,
        "Xor": {"int16", "uint8", "uint16"},
        _PRODUCTS: _ANY_FLOAT,
    }
)

# Operator -> source dtype -> result dtypes.
_CASTS_ON_A2 = {
    "float32": _NUMBER | {"bfloat16", "int64"},
    "float16": _SIGNED | {"float32", "uint8"},
    "bfloat16": {"float32", "int32"},
    "int8": {"float16", "uint8"},
    "int16": _FLOAT | {"uint16"},
    "int32": _FLOAT | {"int16", "int64", "uint32"},
    "int64": {"int32"},
    "uint8": _FLOAT | _SIGNED,
    "uint16": {"int16"},
    "uint32": {"int32"},
    "uint64": {"int64"},
}
_MORE_CASTS_ON_A5 = {
    "float32": {"int8", "bool"},
    "int8": {"float32", "int16", "bool"},
    "int16": _MASK | {"int8"},
    "int32": {"bool"},
    "int64": _ANY_FLOAT | _MASK | {"uint64"},
}
_TO_INTEGER = {"float32": _SIGNED - {"int8"}, "float16": {"int8", "int16", "int32", "uint8"}, "bfloat16": {"int32"}}
_TO_INT32 = {source: {"int32"} for source in _ANY_FLOAT}
_CONVERSIONS_ON_A2 = {"Cast": _CASTS_ON_A2}
_CONVERSIONS_ON_A5 = {
    "Cast": {source: results | _MORE_CASTS_ON_A5.get(source, set()) for source, results in _CASTS_ON_A2.items()},
    "RoundToInt": _TO_INTEGER,
    "TruncToInt": _TO_INTEGER,
    "FloorToInt": _TO_INT32,
    "Ceil2Int": _TO_INT32,
}


class InvalidGraph(TypeError):
    """torch_npu emitted a graph that CANN's compiler refuses."""


def result_dtype(kind: str, operands: list[str], declared: str | None, is_a5: bool) -> str:
    """Return the dtype of a node's output, or raise InvalidGraph if CANN refuses the node.

    `declared` is the `y.dtype` that the graph script set, if it set one. Dtypes have torch's names.
    """
    if not is_a5:  # for these chips, torch_npu writes bool as uint8
        operands = [_as_byte(dtype) for dtype in operands]
        declared = declared and _as_byte(declared)
    conversions = _CONVERSIONS_ON_A5 if is_a5 else _CONVERSIONS_ON_A2
    accepted = (_ON_A5 if is_a5 else _ON_A2).get(kind)

    def refusal(reason: str) -> InvalidGraph:
        chips = "A5" if is_a5 else "A2 and A3"
        result = f" -> {declared}" if declared else ""
        return InvalidGraph(f"CANN refuses {kind}({', '.join(operands)}){result} on {chips}: {reason}")

    if kind in conversions:
        results = conversions[kind].get(operands[0], set())
        if declared is None and len(results) == 1:
            return min(results)
        if declared is None or declared not in results:
            raise refusal(f"it converts {operands[0]} to {_listed(results) or 'no other dtype'}")
        return declared
    if accepted is None:
        raise refusal("the operator is not registered")

    values = operands or [declared or "float32"]
    if kind in ("Select", "Where"):
        values = operands[1:]
        if operands[0] not in _MASK:
            raise refusal("the condition must be bool or uint8")
    elif kind in _SHIFTS:
        values = operands[:1]
        if operands[1] != operands[0].removeprefix("u"):
            raise refusal("the count must be a signed integer of the same width as the value")
    elif kind == "IndirectLoad":
        values = operands[:1]
        if operands[1] not in ("int32", "int64"):
            raise refusal("the index must be int32 or int64")
    elif kind in _PRODUCTS.split():
        values = operands[:2]
    if len({_as_byte(dtype) for dtype in values}) > 1:
        raise refusal("the operands must have the same dtype")
    if accepted.isdisjoint(values):
        raise refusal(f"it accepts {_listed(accepted)}")

    inferred = _inferred_dtype(kind, values, is_a5)
    if kind in _PRODUCTS.split():  # the result has the dtype of the bias, or else any floating-point dtype
        inferred = operands[2] if len(operands) > 2 else declared or inferred
        if inferred not in accepted:
            raise refusal(f"the result must be one of {_listed(accepted)}")
    if declared and _as_byte(declared) != _as_byte(inferred):
        raise refusal(f"the result must be {inferred}")
    return declared or inferred


def _inferred_dtype(kind: str, values: list[str], is_a5: bool) -> str:
    if kind in _PREDICATES:
        return "bool" if is_a5 else "uint8"
    if kind == "LogicalNot" and is_a5:
        return "bool" if values[0] == "bool" else "uint8"
    if kind == "TrueDiv" and values[0] == "int32":
        return "float32"
    return "uint8" if "uint8" in values else values[0]


def _as_byte(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _listed(dtypes: set[str]) -> str:
    return ", ".join(sorted(dtypes))
