"""The kernel patterns, against wrapper source that the wheel's own code generators wrote."""

import functools
import re
import sys

import pytest
import wrapper_sources

from npu_conformance.targets.ascend import AscendTarget
from npu_conformance.targets.ascend.kernels import FALLBACK_PATTERNS
from npu_conformance.targets.base import ASCEND_BACKENDS

TARGET = AscendTarget()


def pointwise_source(backend):
    return wrapper_sources.generate(backend, lambda x, y: x * y - x)


def fallback_source(backend):
    def force_fallback():
        config = sys.modules["torch_npu._inductor.ascend_npu_ir.ascend_npu_ir.config"]
        config.force_fallback_kernel_names = {f"{backend}_fused_mul_sub_0"}

    return wrapper_sources.generate(backend, lambda x, y: x * y - x, force_fallback)


def source_after_a_hidden_error(backend):
    def break_the_generator():
        from torch_npu._inductor.codegen.scheduling import NPUTritonScheduling

        NPUTritonScheduling.codegen_node = lambda scheduling, node: 1 / 0

    return wrapper_sources.generate(backend, lambda x, y: x * y - x, break_the_generator)


def sine_source(backend):
    return wrapper_sources.generate(backend, lambda x, y: x.sin())


@pytest.fixture(scope="module")
def source_of(on_wheel):
    @functools.cache
    def source(backend, make=pointwise_source):
        return on_wheel(make, backend, **TARGET.process_environment([0], backend))

    return source


@pytest.mark.parametrize("backend", ASCEND_BACKENDS)
def test_only_the_backends_own_pattern_finds_its_kernel(source_of, backend):
    found = {name: TARGET.kernel_pattern(name).findall(source_of(backend)) for name in ASCEND_BACKENDS}
    (kernel,) = found.pop(backend)
    assert "fused_mul_sub" in kernel
    assert not any(found.values())


@pytest.mark.parametrize("backend", ASCEND_BACKENDS)
def test_a_kernel_that_is_defined_but_not_called_does_not_count(source_of, backend):
    pattern = TARGET.kernel_pattern(backend)
    (kernel,) = pattern.findall(source_of(backend))
    source, calls = re.subn(rf"(?m)^( +)({kernel}(\.run)?\(arg)", r"\1# \2", source_of(backend))
    assert calls == 1
    assert not pattern.search(source)


def test_an_fx_graph_under_a_kernels_name_does_not_count(source_of):
    source = source_of("mlir", fallback_source)
    assert "mlir_fused_mul_sub_0.run(" in source
    assert not TARGET.kernel_pattern("mlir").search(source)


def test_a_kernel_of_inductors_own_generator_does_not_count(source_of):
    source = source_of("triton", source_after_a_hidden_error)
    assert len(FALLBACK_PATTERNS["triton"].findall(source)) == 1
    assert not TARGET.kernel_pattern("triton").search(source)
    assert not FALLBACK_PATTERNS["triton"].search(source_of("triton"))


def test_an_operator_that_ascendc_leaves_to_eager_does_not_count(source_of):
    source = source_of("ascendc", sine_source)
    assert "torch.ops.aten.sin" in source
    assert not TARGET.kernel_pattern("ascendc").search(source)
