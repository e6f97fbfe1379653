"""Records which lines of a compile backend run, as feedback for the search for programs."""

import contextlib
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

Line = tuple[str, int]
# Of stock Inductor only the parts that depend on the operators, since tracing every line of it is slow.
_BACKEND = re.compile(r"torch_npu/_inductor/|torch/_inductor/(fx_passes/|lowering|decomposition|codegen/cpp\.py)")


@contextlib.contextmanager
def lines_reached() -> Iterator[set[Line]]:
    """Fills the set while graphs are compiled. A backward graph that is compiled later is not traced."""
    from torch._dynamo.output_graph import OutputGraph

    lines: set[Line] = set()
    tracers: dict[str, Any] = {}
    call_compiler = OutputGraph.call_user_compiler

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if file not in tracers:
            tracers[file] = on_line if _BACKEND.search(file) else None
        return tracers[file]

    def traced(*args: Any, **kwargs: Any) -> Any:
        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            return call_compiler(*args, **kwargs)
        finally:
            sys.settrace(before)

    with mock.patch.object(OutputGraph, "call_user_compiler", traced):
        yield lines
