"""Which graph passes changed a graph, read from coverage data. `wheel_coverage.py` prints it."""

import ast
import re
from pathlib import Path

FILES = (
    "_inductor/ascendc/passes/inductor_custom_passes.py",
    "_inductor/fx_passes/ascend_custom_passes/ascend_graph_pass.py",
    "_inductor/fx_passes/fav3_partition_pass.py",
    "_inductor/triton_experimental/fx_passes.py",
)
# Each pass has such a statement where it has changed the graph. Inductor traces a replacement only after a match.
_CHANGED = re.compile(r"changed = True|rewritten \+= 1|node.target = proxy|counters\[.*'fuse_attention'\] \+= 1")


def passes(file):
    """The lines at which each pass of the file records a change."""
    for function in ast.parse(file.read_text()).body:
        if isinstance(function, ast.FunctionDef) and function.name != "_cse_constant_call":
            statements = [node for node in ast.walk(function) if isinstance(node, (ast.Assign, ast.AugAssign))]
            starts_a_loop = [node for node in function.body if isinstance(node, ast.Assign)]
            changes = [node for node in statements if _CHANGED.fullmatch(ast.unparse(node))]
            if lines := {node.lineno for node in changes if node not in starts_a_loop}:
                yield function.name, lines


def print_passes(package, data):
    attention = [Path(file) for file in data.measured_files() if file.endswith("/fuse_attention.py")]
    for file in (*(package / name for name in FILES if (package / name).exists()), *attention):
        reached = set(data.lines(str(file)) or ())
        fired = {name: bool(lines & reached) for name, lines in passes(file)}
        print(f"\n{'/'.join(file.parts[-3:])}: {sum(fired.values())} of {len(fired)} passes changed a graph")
        for name in (name for name, has_fired in fired.items() if not has_fired):
            print(f"    never: {name}")
