"""The rules of docs/architecture.md and docs/api.md, checked on the source."""

import ast
import graphlib
import importlib
import pkgutil
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
SOURCE = {
    ".".join(path.relative_to(CHECKOUT / top).with_suffix("").parts).removesuffix(".__init__"): path
    for top in ("conformance", "plugins", "reports", "suites")
    for path in (CHECKOUT / top).rglob("*.py")
}
PACKAGES = {name for name in SOURCE if "." not in name}
TEXT = {module: path.read_text() for module, path in SOURCE.items()}


def package_of(name):
    return name.partition(".")[0]


def imports(text):
    """Dotted names, also of imports inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def cycle_among(texts, part_of=lambda module: module):
    graph = defaultdict(set)
    for module, text in texts.items():
        for name in imports(text):
            other = name if name in texts else name.rpartition(".")[0]
            if other in texts and part_of(other) != part_of(module):
                graph[part_of(module)].add(part_of(other))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def private_torch_names(text):
    chains = [ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Attribute)]
    return sorted({name for name in (*imports(text), *chains) if re.match(r"torch(\.\w+)*\._[^_]", name)})


def public_names():
    """In docs/api.md, a heading names a module, and the first cell of each row below it has names of that module."""
    names, module = set(), None
    for line in (CHECKOUT / "docs/api.md").read_text().splitlines():
        if line.startswith("#"):
            module = "".join(re.findall(r"^#+ `([\w.]+)`$", line))
        elif module and line.startswith("| `"):
            names |= {f"{module}.{name}" for name in re.findall(r"`(\w+)[^`]*`", line.split("|")[1])}
    return names


def names_of_ours_in(text):
    """What the text imports from our packages, and what it reads from the modules among those."""
    imported = {name for name in imports(text) if package_of(name) in PACKAGES - {"npu_suites"}}
    aliases = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    modules = {alias: name for alias, name in aliases.items() if name in imported and is_module(name)}
    return imported | {
        f"{modules[node.value.id]}.{node.attr}"
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules
    }


def is_module(name):
    return isinstance(pkgutil.resolve_name(name), type(sys))


@pytest.mark.parametrize(
    ("package", "may_import"),
    [
        ("npu_reports", set()),
        ("npu_sim", {"torch"}),
        ("npu_emulator", {"torch"}),
        ("npu_conformance", {"torch", "npu_reports", "npu_sim", "npu_emulator"}),
        ("pytest_npu", {"torch", "pytest", "npu_reports", "npu_conformance"}),
    ],
)
def test_imports_point_one_way(package, may_import):
    imported = {package_of(name) for module in TEXT if package_of(module) == package for name in imports(TEXT[module])}
    assert imported & {*PACKAGES, "torch", "pytest"} - {package} == may_import


@pytest.mark.parametrize("device", ["sim", "emulator"])
def test_only_its_target_imports_a_device(device):
    users = {module for module, text in TEXT.items() if f"npu_{device}" in map(package_of, imports(text))}
    assert {module for module in users if package_of(module) != f"npu_{device}"} == {
        f"npu_conformance.targets.{device}"
    }


def test_no_modules_import_each_other():
    assert cycle_among({"a": "import b", "b": "def f():\n from a import g"})
    assert cycle_among(TEXT) is None


def test_no_folders_import_each_other():
    in_folders = {module: text for module, text in TEXT.items() if module.count(".") > 1}
    assert cycle_among(in_folders, lambda module: ".".join(module.split(".")[:2])) is None


def test_no_folder_has_many_modules():
    # The path of a suite's file is part of its test ids, so those files cannot move.
    counted = [path for path in SOURCE.values() if not path.name.startswith(("__", "test_"))]
    assert [folder for folder, count in Counter(path.parent for path in counted).items() if count > 12] == []


def test_private_torch_names_are_in_one_place():
    assert private_torch_names("torch._C.f()\nfrom torch.utils import _pytree\ntorch.__version__") == [
        "torch._C",
        "torch._C.f",
        "torch.utils._pytree",
    ]
    # The devices and upstream mode extend PyTorch from inside, and a repro script cannot import this project.
    exempt = ("npu_sim", "npu_emulator", "pytest_npu.upstream", "npu_conformance.repro.replay")
    found = {
        module: names
        for module, text in TEXT.items()
        if not module.startswith(("npu_conformance.torch_internals", *exempt)) and (names := private_torch_names(text))
    }
    assert found == {}


def test_the_suites_and_examples_use_only_public_names():
    public = public_names()
    assert names_of_ours_in("from npu_conformance.oracle import judge\njudge.Oracle") - public == {
        "npu_conformance.oracle.judge",
        "npu_conformance.oracle.judge.Oracle",
    }
    files = [*(CHECKOUT / "suites").rglob("*.py"), *(CHECKOUT / "examples").rglob("*.py")]
    assert sorted({name for path in files for name in names_of_ours_in(path.read_text())} - public) == []


def test_the_api_page_and_the_exports_agree():
    public = public_names()
    for name in public:
        pkgutil.resolve_name(name)
    subpackages = ("npu_conformance.distributed", "npu_conformance.operators", "npu_conformance.programs")
    for module in ("npu_conformance", *subpackages, "pytest_npu"):
        assert {f"{module}.{name}" for name in importlib.import_module(module).__all__} - public == set()


def test_each_import_of_the_last_release_works():
    subprocess.run([sys.executable, "-W", "error::ImportWarning", CHECKOUT / "tests/released_imports.txt"], check=True)


def test_each_path_that_the_architecture_page_names_exists():
    paths = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", (CHECKOUT / "docs/architecture.md").read_text())
    known = [
        path.as_posix()
        for path in (*SOURCE.values(), *CHECKOUT.glob("reports/**/*.toml"), *CHECKOUT.glob("tests/**/*.py"))
    ]
    assert len(paths) > 30
    assert [path for path in paths if not any(f"/{path}" in each for each in known)] == []


def test_the_names_that_the_benchmarks_import_exist():
    names = {name for path in (CHECKOUT / "benchmarks").glob("*.py") for name in names_of_ours_in(path.read_text())}
    assert len([pkgutil.resolve_name(name) for name in names]) > 10
