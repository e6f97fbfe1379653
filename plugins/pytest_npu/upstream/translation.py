"""Turns the CUDA in a test file's text into the target. No line moves, so tracebacks point at the real file.

Translating the tests, rather than redirecting torch.cuda, leaves PyTorch as its users have it: Inductor, autograd and
TorchScript still know that there is no CUDA.
"""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator

from pytest_npu.upstream import missing

FACADE = "torch.npu_as_cuda"
INDUCTOR_UTILS = "torch._inductor.utils"
INDUCTOR_NAMES = ("GPU_TYPES", "get_gpu_type", "is_gpu", "is_big_gpu", "get_gpu_shared_memory")

_ANY_FACADE = f'__import__("torch").{FACADE.partition(".")[2]}'  # for a place where `torch` may not be a name
_WORTH_A_LOOK = re.compile(
    "|".join(("cuda", "CUDA", "cudnn", "cslt", "nccl", "NCCL", "triton", "_inductor", *INDUCTOR_NAMES)).encode()
)
# The device, or a type such as torch.cuda.FloatTensor. Not a part of a path, of a dotted name or of a longer word.
_DEVICE_IN_TEXT = re.compile(rb"(?<![\w./-])cuda(?![\w/-]|\\?\.\w)|(?<=\.)cuda(?=\\?\.\w+Tensor\b)")
# A backend for collectives, alone or in a list such as "cpu:gloo,cuda:nccl".
_NCCL_IN_TEXT = re.compile(rb"""(?<=^["'])nccl(?=["']$)|(?<=\w:)nccl(?=[,"'])""")
_MODULE = re.compile(rb"\btorch\.cuda\b")
_FORMATTED_FIELD = re.compile(rb"(\{[^{}]*\})")
_DISPATCH_KEY = re.compile("(Autograd|Autocast|Sparse|Quantized)?CUDA")
_TAKES_DISPATCH_KEYS = ("impl", "py_impl", "Library", "_scoped_library")
# Calls that name NVIDIA's defects, or ask op_db for its dtypes.
_ABOUT_NVIDIA = re.compile("skip|xfail|expectedFailure|decorate|supported_(backward_)?dtypes", re.IGNORECASE)


def translate(
    source: str, device: str, filename: str = "<unknown>", has_triton: bool = True, backend: str | None = None
) -> str:
    """`backend` takes the place of NCCL. With none, a test that asks for NCCL skips."""
    data = source.encode()
    if not _WORTH_A_LOOK.search(data):
        return source
    tree = ast.parse(source, filename)
    translator = _Translator(data, device, _templates(tree), has_triton, backend)
    translator.visit(tree)
    return translator.result().decode()


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _last_name(node: ast.AST) -> str:
    return _dotted(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]


def _texts(node: ast.AST) -> list[str]:
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]


def _is_cuda_only(devices: ast.AST) -> bool:
    named = _texts(devices)
    return "cuda" in named and "cpu" not in named


def _templates(tree: ast.Module) -> set[str]:
    """The classes that are instantiated for every device."""
    statements = (node for top in tree.body if not isinstance(top, ast.ClassDef) for node in ast.walk(top))
    return {
        _dotted(call.args[0])
        for call in statements
        if isinstance(call, ast.Call) and _last_name(call) == "instantiate_device_type_tests" and call.args
        if not any(keyword.arg == "only_for" and _is_cuda_only(keyword.value) for keyword in call.keywords)
    }


def _only_leaves(body: list[ast.stmt]) -> bool:
    first = body[0]
    if isinstance(first, ast.Return):
        return first.value is None
    action = first.exc if isinstance(first, ast.Raise) else first.value if isinstance(first, ast.Expr) else None
    return action is not None and "skip" in _last_name(action).lower()


def _imports_triton(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return (node.module or "").partition(".")[0] == "triton" and not node.level and node.names[0].name != "*"
    return isinstance(node, ast.Import) and all(alias.name.partition(".")[0] == "triton" for alias in node.names)


def _is_negative(condition: ast.expr) -> bool:
    if isinstance(condition, ast.Compare):
        return isinstance(condition.ops[0], (ast.NotEq, ast.NotIn))
    return isinstance(condition, ast.UnaryOp) and isinstance(condition.op, ast.Not)


class _Translator(ast.NodeVisitor):
    """A test for every device that asks "is this CUDA?" asks for NVIDIA's special behaviour, so the answer stays no."""

    def __init__(self, data: bytes, device: str, templates: set[str], has_triton: bool, backend: str | None) -> None:
        self._data, self._device, self._templates, self._backend = data, device, templates, backend
        lines = data.split(b"\n")
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]
        self._hits_before = [0, *itertools.accumulate(bool(_WORTH_A_LOOK.search(line)) for line in lines)]
        self._edits: list[tuple[int, int, bytes]] = []
        self._generic = False  # inside a test for every device
        self._keeps_names = False  # inside an expression in which "cuda" goes on meaning NVIDIA
        self._whole_body: ast.stmt | None = None
        self._replaces_triton = not has_triton
        self._inductor_utils = {INDUCTOR_UTILS}  # and the names under which the file imports it

    def result(self) -> bytes:
        parts, position = [], 0
        for start, end, text in sorted(self._edits):
            parts += [self._data[position:start], text]
            position = end
        return b"".join([*parts, self._data[position:]])

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, (ast.stmt, ast.expr)):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            if self._hits_before[node.end_lineno or first] == self._hits_before[first - 1]:
                return
        super().visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        with self._state(generic=self._generic or node.name in self._templates):
            self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        cuda_only = any(
            _last_name(each).startswith("onlyCUDA") or (_last_name(each) == "onlyOn" and _is_cuda_only(each))
            for each in node.decorator_list
        )
        statements = node.body[1:] if ast.get_docstring(node) is not None else node.body
        self._whole_body = statements[0] if len(statements) == 1 and node.name.startswith("test") else None
        with self._state(generic=self._generic and not cuda_only):
            self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> None:
        before = self._replaces_triton
        if any(map(_imports_triton, node.body)):  # the file handles this itself
            self._replaces_triton = False
        self.generic_visit(node)
        self._replaces_triton = before

    def visit_If(self, node: ast.If) -> None:
        defines_kernels = _last_name(node.test) == "has_triton" and _imports_triton(node.body[0]) and not node.orelse
        if defines_kernels:  # tests import them wherever there is a GPU, and an installed Triton may not know this one
            self._replace(node.test, "True")
        shuts_others_out = _is_negative(node.test) and _only_leaves(node.body)
        is_the_test = node is self._whole_body and not node.orelse and not _is_negative(node.test)
        with self._state(generic=False) if shuts_others_out or is_the_test else self._state(keep=self._generic):
            self.visit(node.test)
        for statement in (*node.body, *node.orelse):
            self.visit(statement)

    def visit_IfExp(self, node: ast.IfExp) -> None:
        with self._state(keep=self._generic):
            self.visit(node.test)
        self.visit(node.body)
        self.visit(node.orelse)

    def visit_Assign(self, node: ast.Assign) -> None:
        with self._state(keep=self._generic and isinstance(node.value, (ast.Compare, ast.BoolOp))):
            self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, (str, bytes)) and not self._keeps_names:
            text = _DEVICE_IN_TEXT.sub(self._device.encode(), self._text(node))
            self._replace(node, _NCCL_IN_TEXT.sub(self._backend.encode(), text) if self._backend else text)
        elif node.value == "nccl" and self._backend:
            self._replace(node, repr(self._backend))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        # Before Python 3.12 the nodes inside an f-string have no reliable positions.
        parts = _FORMATTED_FIELD.split(self._text(node))
        parts[1::2] = [_MODULE.sub(FACADE.encode(), field) for field in parts[1::2]]
        if not self._keeps_names:
            parts[::2] = [_DEVICE_IN_TEXT.sub(self._device.encode(), text) for text in parts[::2]]
        self._replace(node, b"".join(parts))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        owner = _dotted(node.value)
        start, end = self._span(node)
        if (owner, node.attr) == ("torch", "cuda"):
            self._rename(node, FACADE.partition(".")[2])
        elif self._backend and (
            node.attr == "is_nccl_available" or _dotted(node).split(".")[-2:] == ["Backend", "NCCL"]
        ):
            if isinstance(node.ctx, ast.Load):
                self._replace(node, repr(self._backend) if node.attr == "NCCL" else "(lambda: True)")
        elif node.attr == "ProcessGroupNCCL" and isinstance(node.ctx, ast.Load):
            self._replace(node, f"{_ANY_FACADE}.ProcessGroupNCCL")
        elif owner == "torch.version.cuda":  # it is None, which has no .split()
            self._replace(node.value, f'({owner} or "0.0")')
        elif owner == "torch._C" and node.attr.startswith("_cuda_"):
            self._replace(node.value, f"{FACADE}._C")
        elif node.attr in INDUCTOR_NAMES and owner in self._inductor_utils and isinstance(node.ctx, ast.Load):
            self._replace(node.value, f"{_ANY_FACADE}.inductor_utils")
        else:
            if node.attr in ("cuda_stream", "cuda_event") and owner != "self":
                self._rename(node, node.attr.replace("cuda", self._device))
            elif (
                node.attr == "is_cuda" and isinstance(node.ctx, ast.Load) and owner != "self" and not self._keeps_names
            ):
                # TorchScript has no is_npu.
                self._edit(start, start, "(")
                self._edit(end - len(node.attr), end, f'device.type == "{self._device}")')
            self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        name, callee = _last_name(node), _dotted(node.func)
        library = missing.library_of_operator(callee.removesuffix(".default").rpartition(".")[2])
        if library and callee.startswith(("torch.", "aten.")):
            self._replace(node.func, self._needs(library))
        elif name == "cuda" and isinstance(node.func, ast.Attribute):
            self._move_to_device(node, node.func)
        elif name == "is_cuda":
            self.generic_visit(node.func)
        else:
            self.visit(node.func)
        first = _dotted(node.args[0]) if name == "partial" and node.args else ""
        about_nvidia = bool(_ABOUT_NVIDIA.search(name + first))
        for keyword, value in (*((None, each) for each in node.args), *((k.arg, k.value) for k in node.keywords)):
            text = value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else ""
            if text == "nccl" and not self._backend and name in ("init_process_group", "new_group"):
                self._replace(value, self._needs("NCCL"))
            elif name in _TAKES_DISPATCH_KEYS and _DISPATCH_KEY.fullmatch(text):
                self._replace(value, repr(text.replace("CUDA", "PrivateUse1")))
            else:
                of_nvidia = about_nvidia and (keyword in ("device", "device_type") or text == "cuda")
                with self._state(keep=of_nvidia or keyword == "except_for"):
                    self.visit(value)

    def visit_Import(self, node: ast.Import) -> None:
        if self._replaces_triton and _imports_triton(node):
            self._do_without_triton(node)
        for alias in node.names:
            if alias.name == INDUCTOR_UTILS:
                self._inductor_utils.add(alias.asname or alias.name)
            elif alias.asname and _MODULE.match(alias.name.encode()):
                self._replace(alias, _MODULE.sub(FACADE.encode(), self._text(alias)))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        text, names = self._text(node), {alias.name for alias in node.names}
        self._inductor_utils |= {
            alias.asname or alias.name for alias in node.names if f"{node.module}.{alias.name}" == INDUCTOR_UTILS
        }
        if self._replaces_triton and _imports_triton(node):
            self._do_without_triton(node)
        elif node.module == INDUCTOR_UTILS and names.intersection(INDUCTOR_NAMES):
            self._replace(node, text.replace(INDUCTOR_UTILS.encode(), f"{FACADE}.inductor_utils".encode(), 1))
        elif node.module == "torch":
            for alias in node.names:
                if alias.name == "cuda":
                    self._replace(alias, f"{FACADE.partition('.')[2]} as {alias.asname or alias.name}")
        elif _MODULE.match((node.module or "").encode()):
            self._replace(node, _MODULE.sub(FACADE.encode(), text, 1))

    def _do_without_triton(self, node: ast.Import | ast.ImportFrom) -> None:
        targets = "".join(f"{alias.asname or alias.name.partition('.')[0]} = " for alias in node.names)
        line_ends = "\n" * self._text(node).count(b"\n")
        self._replace(node, f"{targets}({_ANY_FACADE}.triton{line_ends})")

    def _move_to_device(self, call: ast.Call, method: ast.Attribute) -> None:
        if call.args or any(keyword.arg in ("device", None) for keyword in call.keywords):
            self._rename(method, self._device)
        else:  # TorchScript has no .npu()
            self._rename(method, "to")
            inside = self._data.index(b"(", self._span(method)[1]) + 1
            self._edit(inside, inside, f'device="{self._device}"' + (", " if call.keywords else ""))
        self.visit(method.value)

    @staticmethod
    def _needs(library: str) -> str:
        return f"{_ANY_FACADE}.skip({missing.needs_nvidia(library)!r})"

    @contextlib.contextmanager
    def _state(self, generic: bool | None = None, keep: bool = False) -> Iterator[None]:
        before = self._generic, self._keeps_names
        self._generic, self._keeps_names = before[0] if generic is None else generic, before[1] or keep
        yield
        self._generic, self._keeps_names = before

    def _span(self, node: ast.expr | ast.stmt | ast.alias) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        starts = self._line_starts
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def _text(self, node: ast.expr | ast.stmt | ast.alias) -> bytes:
        return self._data[slice(*self._span(node))]

    def _rename(self, node: ast.Attribute, name: str) -> None:
        end = self._span(node)[1]
        self._edit(end - len(node.attr), end, name)

    def _replace(self, node: ast.expr | ast.stmt | ast.alias, text: str | bytes) -> None:
        self._edit(*self._span(node), text)

    def _edit(self, start: int, end: int, text: str | bytes) -> None:
        new = text.encode() if isinstance(text, str) else text
        if lost_lines := self._data.count(b"\n", start, end) - new.count(b"\n"):
            new = b"(" + new + b"\n" * lost_lines + b")"
        self._edits.append((start, end, new))
