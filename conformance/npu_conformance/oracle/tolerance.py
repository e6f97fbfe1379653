"""The tolerance: how far each float element may be from the reference. docs/oracle.md gives the reasons."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from npu_conformance.dtypes import dtype_name
from npu_conformance.execute.outputs import ValueKey
from npu_conformance.oracle import ascend_standards as standards
from npu_conformance.oracle.jumps import Jumps
from npu_conformance.oracle.probes import as_array, root_mean_square
from npu_conformance.oracle.reference import CpuReference
from npu_conformance.oracle.rounding_model import ULP_PER_STEP, ulp_of_a_sum
from npu_conformance.oracle.rule import MANY_ELEMENTS, Rule, finite, mean_share_allowed, tensor_errors

_CPU_ERRORS_ALLOWED = 4
_CPU_MEDIANS_ALLOWED = 3
_JUMP_ERRORS_ALLOWED = 1.5  # the probes already take more jumps than a device does
_HALF = 0.5  # of the result: a scale that is this far beyond the CPU's worst is nearer to zeros than to it
_TYPICAL = 0.8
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


class Tolerance:
    """Makes the rules for the tensors of one case. A wider rule needs more probes, so `rules` yields it only later.

    It holds the jump probes, which the eager and the compiled run share.
    """

    def __init__(self, cpu_ref: CpuReference, precision: str, reduced_precision: frozenset[str]) -> None:
        self._cpu_ref, self._precision, self._reduced_precision = cpu_ref, precision, reduced_precision

    def rules(self, key: ValueKey, actual: np.ndarray) -> Iterator[Rule]:
        """Rules for this tensor, each wider than the one before."""
        own = self._cpu_ref.case.tolerance
        if own is None or key in self._cpu_ref.unchanged_inputs:
            yield from self._usual_rules(key, actual)
            return
        for rule in [self._basic(key)] if own.max_mismatch is None else self._usual_rules(key, actual):
            is_unlimited = own.atol is None and own.rtol is None
            bound = (np.inf if is_unlimited else own.atol or 0) + (own.rtol or 0) * finite(np.abs(rule.reference * 1.0))
            yield dataclasses.replace(
                rule, own_bound=bound, max_mismatch=1 if own.max_mismatch is None else own.max_mismatch
            )

    def _usual_rules(self, key: ValueKey, actual: np.ndarray) -> Iterator[Rule]:
        rule = self._basic(key)
        if rule.is_right(actual).all():
            yield rule
            return
        if rule.bound is not None and self._is_exact(key):
            yield dataclasses.replace(rule, bound=None)
            return
        if rule.bound is None or self._precision not in standards.RATIOS:
            yield rule
        if rule.bound is not None:
            yield self.probed(key)
            if self._precision in standards.RATIOS and standards.covers(rule.dtype):
                return
            yield (rule := self.probed(key, stepwise=True))
        if not self._is_exact(key):
            yield self._with_jumps(key, rule)
            while self._jumps.probe_more():
                yield self._with_jumps(key, rule)

    def _basic(self, key: ValueKey) -> Rule:
        """A few ULP, plus the CPU's own error while that is small. It needs no probe."""
        own, wide = self._cpu_ref.expected(key)
        cpu, reference = as_array(own), as_array(wide)
        rule = Rule(reference, cpu, cpu if wide is own else as_array(wide.to(own.dtype)))
        if dtype := self._cpu_ref.working_dtype(key):
            size = finite(np.abs(reference))
            floor, error = _floor(dtype, size), _beyond_rounding(dtype, finite(np.abs(cpu - reference)), size)
            rule.bound, rule.dtype = floor + _CPU_ERRORS_ALLOWED * np.minimum(error, floor), dtype_name(dtype)
        return rule

    def probed(self, key: ValueKey, stepwise: bool = False) -> Rule:
        """Also allows for another order of summation, and for cancellation that the CPU avoided by chance.

        With `stepwise`, it allows for a correct kernel at each step of PyTorch's decomposition of the function.
        """
        rule, dtype, probes = self._basic(key), self._cpu_ref.working_dtype(key), self._cpu_ref.probes
        assert dtype is not None
        assert rule.bound is not None
        size, sensitivity = finite(np.abs(rule.reference)), probes.sensitivity[key]
        scale, info = np.maximum(size, sensitivity), torch.finfo(dtype)

        ulp = ULP_PER_STEP + _accumulated_ulp(self._cpu_ref, key, self._cpu_ref.elements[key])
        modelled = _floor(dtype, size) + _accumulator(dtype) * ulp * scale
        if info.bits < 32:  # a correct kernel may round one intermediate value to the narrow type
            modelled += info.eps * np.minimum(sensitivity, size.max(initial=0))
        if dtype == torch.float32 and self._is_reduced:
            modelled, rule.dtype = modelled + 4 * _TEN_BIT_MANTISSA * scale, "hf32"
        noise = probes.cpu_noise[key]
        measured = _with_typical_noise(_beyond_rounding(dtype, noise.elements, size), modelled, scale)
        rule.bound = np.maximum(rule.bound, modelled + _CPU_ERRORS_ALLOWED * measured)
        if stepwise:
            modelled = np.maximum(modelled, _floor(dtype, size) + _accumulator(dtype) * probes.inner_rounding[key])
            rule.bound = np.maximum(rule.bound, modelled)

        # Single elements of a deep network vary so much that their bounds hold zero. The whole tensor varies far less.
        share = mean_share_allowed(int(np.count_nonzero(size)))
        scale_error = tensor_errors(np.where(_dominates(size), 1, share) * modelled, size)[0]
        median_error = tensor_errors(share * modelled, size)[1]
        rule.max_scale_error = scale_error + min(_CPU_ERRORS_ALLOWED * noise.scale_error, noise.scale_error + _HALF)
        rule.max_median_error = max(median_error, _CPU_MEDIANS_ALLOWED * noise.median_error)
        rule.precision = self._precision
        return rule

    def _with_jumps(self, key: ValueKey, rule: Rule) -> Rule:
        """Only the elements that a probe has changed get a wider tolerance."""
        effect, dtype = self._jumps.effects[key], self._cpu_ref.working_dtype(key)
        centre, width = (effect.low + effect.high) / 2, np.abs(effect.high - effect.low)
        if rule.bound is None or dtype is None:
            return dataclasses.replace(rule, other_side=centre, other_side_bound=width / 2)
        bound = rule.bound + effect.small_jump
        # On the flat side of a corner such as ReLU's, an element has no error of its own to measure.
        is_flat = self._cpu_ref.probes.sensitivity[key] == 0
        if not is_flat.all():
            bound = np.where(is_flat & effect.changed, np.maximum(bound, np.median(rule.bound[~is_flat])), bound)
        # Where several jumps add up in one element, a device may take only some of them.
        is_a_sum = (width > bound) | (effect.small_jump > rule.bound / 4)
        width = np.where(is_a_sum, np.maximum(width, np.abs(centre - rule.cpu)), width)
        return dataclasses.replace(
            rule,
            bound=bound,
            other_side=centre,
            other_side_bound=width + bound + _floor(dtype, np.abs(centre)),
            max_scale_error=max(rule.max_scale_error, _JUMP_ERRORS_ALLOWED * effect.scale_error),
            max_median_error=max(rule.max_median_error, _JUMP_ERRORS_ALLOWED * effect.median_error),
        )

    @cached_property
    def _jumps(self) -> Jumps:
        cpu_ref = self._cpu_ref
        keys = [key for key in cpu_ref.result.values if key not in cpu_ref.unchanged_inputs]
        rules = {
            key: self.probed(key, stepwise=True) if cpu_ref.working_dtype(key) else self._basic(key) for key in keys
        }
        return Jumps(lambda: cpu_ref.run(wide=False), rules, self._is_reduced)

    def _is_exact(self, key: ValueKey) -> bool:
        """Whether an exact match is required. Never for a gradient: that of a copy is a sum if it is used twice."""
        if key.is_input and key in self._cpu_ref.unchanged_inputs:
            return True
        return not key.is_gradient and self._cpu_ref.operators <= _EXACT

    @cached_property
    def _is_reduced(self) -> bool:
        """Whether the device computes some float32 results of this case from operands with 10-bit mantissas."""
        kinds = self._reduced_precision
        if "rnn" in kinds and any(isinstance(each, torch.nn.RNNBase) for each in self._cpu_ref.case.args):
            return True  # on the CPU, a GRU's operators are those of any other product
        return any(self._cpu_ref.operators & _REDUCED_PRECISION.get(kind, set()) for kind in kinds)


def _floor(dtype: torch.dtype, size: np.ndarray) -> np.ndarray:
    info = torch.finfo(dtype)
    ulp = 4 if info.bits >= 32 else 2
    return ulp * info.eps * np.maximum(size, info.smallest_normal)


def _beyond_rounding(dtype: torch.dtype, error: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The error minus half a ULP, which `_floor` already allows for."""
    return np.maximum(error - torch.finfo(dtype).eps / 2 * size, 0)


def _with_typical_noise(noise: np.ndarray, modelled: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Where many elements lose digits, one at which the CPU happened to be right proves nothing.

    A quantile is used, so that a few elements cannot widen the bounds of the others.
    """
    used = scale > 0
    if not used.any() or np.quantile(noise[used] / modelled[used], _TYPICAL) <= 0.5:
        return noise
    relative = np.quantile(noise[used] / scale[used], _TYPICAL)
    return np.maximum(noise, np.minimum(np.quantile(noise[used], _TYPICAL), relative * scale))


def _dominates(size: np.ndarray) -> np.ndarray:
    """The elements that weigh so much in the scale error that the others do not average their error away."""
    return size > root_mean_square(size) * np.sqrt(size.size / MANY_ELEMENTS)


def _accumulator(dtype: torch.dtype) -> float:
    return _FLOAT64_ULP if dtype == torch.float64 else _FLOAT32.eps


def _accumulated_ulp(cpu_ref: CpuReference, key: ValueKey, outputs: int) -> float:
    """The tolerance of a sum, in ULP. The number of terms is estimated from the shapes."""
    longest = max((size for tensor in cpu_ref.inputs.values() for size in tensor.shape), default=1)
    per_output = max((tensor.numel() // max(outputs, 1) for tensor in cpu_ref.inputs.values()), default=1)
    if key.is_gradient:
        per_output = max(per_output, longest)  # one element of a gradient may sum over a whole axis
    return ulp_of_a_sum(max(longest, per_output), per_output)
