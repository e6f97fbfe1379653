"""A pytest plugin that gives the simulator the published formulas of Ascend C's math functions for the A2 chips.

    PYTHONPATH=benchmarks pytest -p ascend_c_arithmetic --npu-target=sim --npu-backend=none --npu-level=standard -m ops

The formulas and constants are from asc-devkit 0da921b, include/adv_api and impl/adv_api/detail/math. Each step rounds
to float32, and exp, log and sqrt are numpy's. The kernels' handling of special values is not emulated, so a result
that is not finite, or that comes from such an input, is the CPU's.
"""

import math

import numpy as np
import pytest

_PI_IN_PARTS = (3.140625, 0.0009670257568359375, 6.277114152908325e-7, 1.2164491636212915e-10, -1.0290623200529979e-13)
_SINE = (2.604926501e-6, -0.0001980894471, 0.008333049340, -0.1666665792, 1.0)
_ERF_ABOVE = (0.053443748819, 7.5517016694, 101.62808918, 1393.8061484, 5063.7915060, 29639.384698)
_ERF_BELOW = (1.0, 31.212858877, 398.56963806, 3023.1248150, 13243.365831, 26267.224157)
_ERFC_ABOVE = (1.735313680e-8, -9.856738394e-7, 2.517003236e-5, -3.848015171e-4, 0.5681528564, 5.245623129)
_ERFC_ABOVE += (21.07740710, 42.12761755, 43.80524149)
_ERFC_BELOW = (1.0, 9.349684299, 37.56930664, 80.58268949, 91.55653738, 43.80524152)
_ARCSINE = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in reversed(range(8))]


def polynomial(coefficients, x):
    return np.polyval(np.float32(coefficients), x)


def tanh(x):
    power = np.exp(2 * x.clip(-8.8, 8.8))
    return (power - 1) / (power + 1)


def sin(x):
    turns = np.rint(x * (1 / math.pi))
    for part in _PI_IN_PARTS[:4]:
        x = x - turns * part
    return (1 - 2 * (turns % 2)) * x * polynomial(_SINE, x * x)


def cos(x):
    turns = np.rint(x * (1 / math.pi) + 0.5)
    for at, part in enumerate(_PI_IN_PARTS):
        x = x - turns * part + (1.5707963705062866 if at == 1 else 0)
    x = x - 4.371139000189375e-8
    return (1 - 2 * (turns % 2)) * x * polynomial(_SINE, x * x)


def erf(x):
    x = x.clip(-3.92, 3.92)
    return x * polynomial(_ERF_ABOVE, x * x) / polynomial(_ERF_BELOW, x * x)


def erfc(x):
    size = np.abs(x) + np.finfo(np.float32).smallest_normal
    z = np.minimum(size, 10)
    return np.exp(-size * size) * polynomial(_ERFC_ABOVE, z) / polynomial(_ERFC_BELOW, z) * (x / size) + (1 - x / size)


def asin(x):
    other = np.sqrt(1 - x * x)
    near, far = (each * polynomial(_ARCSINE, each * each) for each in (x, other))
    return np.where(np.abs(x) < 2**-0.5, near, np.sign(x) * (math.pi / 2 - far))


def cosh(x):
    half = np.exp(x - math.log(2))
    return half + 0.25 / half


FORMULAS = {
    **{function.__name__: function for function in (tanh, sin, cos, erf, erfc, asin, cosh)},
    "acos": lambda x: math.pi / 2 - asin(x),
    "sinh": lambda x: np.exp(x - math.log(2)) - np.exp(-x - math.log(2)),
    "asinh": lambda x: np.sign(x) * np.log(np.abs(x) + np.sqrt(x * x + 1)),
    "acosh": lambda x: np.log(x + np.sqrt(x * x - 1)),
    "atanh": lambda x: 0.5 * np.log((1 + x) / (1 - x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.fixture(scope="session", autouse=True)
def _ascend_c_kernels(npu_target):
    import torch
    from other_arithmetic import replace_kernel

    def for_ordinary_values(name):
        def compute(x):
            own, on_cpu = FORMULAS[name](x), getattr(torch.ops.aten, name)(torch.from_numpy(x)).numpy()
            return np.where(np.isfinite(x) & (x != 0) & np.isfinite(own) & np.isfinite(on_cpu), own, on_cpu)

        return compute

    for name in FORMULAS:
        replace_kernel(name, for_ordinary_values(name))


def pytest_collection_modifyitems(items):
    from other_arithmetic import keep_tests_of

    keep_tests_of({*FORMULAS, "nn.functional.silu"}, items)
