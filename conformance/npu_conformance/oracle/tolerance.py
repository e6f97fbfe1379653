"""The tolerance: how far each float element may be from the reference. docs/oracle.md gives the reasons."""

import numpy as np
import torch

from npu_conformance.execute.outputs import ValueKey, ValueKind
from npu_conformance.oracle.reference import CpuReference, as_array
from npu_conformance.oracle.rounding_model import ULP_PER_STEP, ulp_of_a_sum

_CPU_ERRORS_ALLOWED = 4
_CANCELLATION = 1 / 64  # a relative error above this shows that the CPU's error does not shrink with the element
_TEN_BIT_MANTISSA = 2.0**-10  # HF32 and TF32
_FLOAT64_ULP = 2.0**-44  # with no wider reference, the digits that a function loses cannot be measured
_FLOAT32 = torch.finfo(torch.float32)

_REDUCED_PRECISION = {
    "matmul": {"mm", "bmm", "addmm", "addbmm", "baddbmm", "mv", "addmv", "_trilinear", "mkldnn_rnn_layer"}
    | {"_scaled_dot_product_flash_attention_for_cpu"},
    "conv": {"convolution", "conv_tbc", "mkldnn_rnn_layer"},
}
# Operators that move, select or cast values and compute none. A function made of these has one right answer.
_EXACT = set(
    """
    _to_copy copy clone cat stack _unsafe_view flip roll repeat index index_select gather take masked_select embedding
    index_copy index_fill masked_fill masked_scatter where tril triu constant_pad_nd diag_embed block_diag fill zero
    zeros ones full empty zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty scalar_tensor
    slice_scatter select_scatter diagonal_scatter as_strided_scatter lift_fresh unsafe_split unsafe_split_with_sizes
    squeeze unsqueeze transpose t as_strided pixel_shuffle pixel_unshuffle channel_shuffle im2col
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    sort topk kthvalue max min amax amin aminmax maximum minimum neg relu
    """.split()  # noqa: SIM905
)


def is_exact(cpu_ref: CpuReference, key: ValueKey) -> bool:
    """Whether the value must match exactly. A gradient need not: even that of a copy is a sum if it is used twice."""
    if key.is_input and key in cpu_ref.unchanged_inputs:
        return True
    return key.kind is not ValueKind.GRADIENT and cpu_ref.operators <= _EXACT


def is_reduced(cpu_ref: CpuReference, dtype: torch.dtype, reduced_precision: frozenset[str]) -> bool:
    """Whether the device computes this float32 result from operands with 10-bit mantissas."""
    return dtype == torch.float32 and any(cpu_ref.operators & _REDUCED_PRECISION[kind] for kind in reduced_precision)


def _floor(dtype: torch.dtype, size: np.ndarray) -> np.ndarray:
    info = torch.finfo(dtype)
    ulp = 4 if info.bits >= 32 else 2
    return ulp * info.eps * np.maximum(size, info.smallest_normal)


def basic_bound(dtype: torch.dtype, own: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """A few ULP plus the CPU's own error. It needs no probe, and is never wider than `probed_bound`."""
    size = _finite(np.abs(reference))
    return _floor(dtype, size) + _CPU_ERRORS_ALLOWED * _beyond_rounding(dtype, _finite(np.abs(own - reference)), size)


def _beyond_rounding(dtype: torch.dtype, error: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The error minus half a ULP, which `_floor` already allows for."""
    return np.maximum(error - torch.finfo(dtype).eps / 2 * size, 0)


def probed_bound(cpu_ref: CpuReference, key: ValueKey, dtype: torch.dtype, reduced: bool) -> np.ndarray:
    """Also allows for another order of summation, and for cancellation that the CPU avoided by chance."""
    size = _finite(np.abs(as_array(cpu_ref.expected(key)[1])))
    sensitivity = cpu_ref.sensitivity(key)
    scale = np.maximum(size, sensitivity)
    info = torch.finfo(dtype)

    ulp = ULP_PER_STEP + _accumulated_ulp(cpu_ref, key, size.size)
    bound = _floor(dtype, size) + _accumulator(dtype) * ulp * scale
    if info.bits < 32:  # a correct kernel may round one intermediate value to the narrow type
        bound += info.eps * np.minimum(sensitivity, size.max(initial=0))
    if reduced:
        bound += 4 * _TEN_BIT_MANTISSA * scale

    noise = _beyond_rounding(dtype, cpu_ref.cpu_noise(key), size)
    unexplained = noise > bound / 2
    if unexplained.any():
        # The function loses digits inside, so an element where the CPU happened to be right proves nothing.
        relative = (noise[unexplained] / np.maximum(scale[unexplained], info.smallest_normal)).max()
        pooled = noise[unexplained].max()
        noise = np.maximum(noise, pooled if relative > _CANCELLATION else np.minimum(pooled, relative * scale))
    return bound + _CPU_ERRORS_ALLOWED * noise


def stepwise_bound(cpu_ref: CpuReference, key: ValueKey, dtype: torch.dtype) -> np.ndarray:
    """The error that is possible when PyTorch's decomposition is computed with a correct kernel for each step."""
    size = _finite(np.abs(as_array(cpu_ref.expected(key)[1])))
    return _floor(dtype, size) + _accumulator(dtype) * cpu_ref.inner_rounding(key)


def _accumulator(dtype: torch.dtype) -> float:
    return _FLOAT64_ULP if dtype == torch.float64 else _FLOAT32.eps


def _accumulated_ulp(cpu_ref: CpuReference, key: ValueKey, outputs: int) -> float:
    """The tolerance of a sum, in ULP. The number of terms is estimated from the shapes."""
    longest = max((size for tensor in cpu_ref.inputs.values() for size in tensor.shape), default=1)
    per_output = max((tensor.numel() // max(outputs, 1) for tensor in cpu_ref.inputs.values()), default=1)
    if key.kind is ValueKind.GRADIENT:  # one element of it may sum over a whole axis
        per_output = max(per_output, longest)
    return ulp_of_a_sum(max(longest, per_output), per_output)


def mean_share_allowed(elements: int) -> float:
    """The limit on the mean of error / bound. With enough elements, a bias shows there first."""
    return 0.5 if elements >= 32 else 1.0


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0)
