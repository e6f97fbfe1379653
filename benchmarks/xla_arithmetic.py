"""A pytest plugin that gives the simulator XLA's kernels, as a healthy device with other arithmetic. Needs jax.

    PYTHONPATH=benchmarks pytest -p xla_arithmetic --npu-target=sim --npu-backend=none --npu-level=standard -m ops

XLA has its own polynomials and orders of summation, and flushes subnormal numbers, as accelerators do.
"""

import pytest

_ELEMENTWISE = "exp log log1p expm1 log2 log10 tanh sin cos tan sinh cosh sqrt exp2".split()  # noqa: SIM905
_OTHERS = "atan asin asinh rsqrt sigmoid erf erfc pow mm bmm softmax log_softmax sum mean cumsum".split()  # noqa: SIM905


@pytest.fixture(scope="session", autouse=True)
def _xla_kernels(npu_target):
    import jax
    import jax.numpy as jnp
    from jax.scipy import special
    from other_arithmetic import replace_kernel

    def on_xla(overload, compute, operands=1):
        replace_kernel(overload, lambda x, *rest: compute(jnp.asarray(x), *rest), operands)

    functions = {name: getattr(jnp, name) for name in (*_ELEMENTWISE, "atan", "asin", "asinh")}
    functions |= {"rsqrt": jax.lax.rsqrt, "sigmoid": jax.nn.sigmoid, "silu": jax.nn.silu}
    functions |= {"erf": special.erf, "erfc": special.erfc, "gelu": lambda x: jax.nn.gelu(x, approximate=False)}
    functions |= {
        "_softmax": lambda x, dim, half: jax.nn.softmax(x, dim),
        "_log_softmax": lambda x, dim, half: jax.nn.log_softmax(x, dim),
        "sum.dim_IntList": lambda x, dim=None, keepdim=False: x.sum(tuple(dim) if dim else None),
        "mean.dim": lambda x, dim=None, keepdim=False: x.mean(tuple(dim) if dim else None),
        "cumsum": jnp.cumsum,
    }
    for name, compute in functions.items():
        on_xla(name, compute)
    for name, compute in {
        "div.Tensor": jnp.divide,
        "pow.Tensor_Tensor": jnp.power,
        "mm": jnp.matmul,
        "bmm": jnp.matmul,
    }.items():
        on_xla(name, compute, operands=2)


def pytest_collection_modifyitems(items):
    from other_arithmetic import keep_tests_of

    keep_tests_of({*_ELEMENTWISE, *_OTHERS, "nn.functional.silu", "nn.functional.gelu", "div.no_rounding_mode"}, items)
