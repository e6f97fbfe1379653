"""How each code generator's kernels appear in Inductor's wrapper source.

A name is not enough. The two Triton backends name their kernels alike, and mlir and dvm give a kernel's name to an FX
graph that they run eagerly. So each pattern matches a definition of the right kind that is followed by a call.
"""

import re

_KERNEL_TEXT = r"(?:(?!''').)*?"
_IS_EXPERIMENTAL = rf"[^\n]*?'''{_KERNEL_TEXT}torch_npu\._inductor\.triton_experimental"
# When its own Triton generator raises, torch_npu hides the error and uses Inductor's, whose kernels carry this mark.
_IS_FALLBACK = rf"[^\n]*?'''{_KERNEL_TEXT}requires_no_linear_block_remap"


def _defined_and_called(name: str, definition: str) -> re.Pattern[str]:
    call = r"^[ \t]+(?:\w+ = )?\1(?:\.run|\.\1)?\("
    return re.compile(rf"^[ \t]*(?:def )?({name})(?={definition})(?=.*?{call})", re.MULTILINE | re.DOTALL)


KERNEL_PATTERNS = {
    "ascendc": _defined_and_called(r"autofused\w+", r" = async_compile_ascendc\("),
    # The default backend takes matrix products from CATLASS templates when it autotunes.
    "triton": _defined_and_called(
        r"(?:triton|catlass)_\w+", rf" = async_compile\.(?:triton|catlass)\((?!{_IS_EXPERIMENTAL}|{_IS_FALLBACK})"
    ),
    "triton_experimental": _defined_and_called(r"triton_\w+", rf" = async_compile\.triton\({_IS_EXPERIMENTAL}"),
    "mlir": _defined_and_called(r"mlir_\w+", r" = async_compile\.(?!import_fx\()"),
    "dvm": _defined_and_called(r"dvm_\w+", r" = \1_build\b|(?<!_build)\("),
}
FALLBACK_PATTERNS = {"triton": _defined_and_called(r"triton_\w+", rf" = async_compile\.triton\({_IS_FALLBACK}")}
