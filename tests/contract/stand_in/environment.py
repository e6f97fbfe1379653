"""A virtual environment that sees the emulator's site folder, this checkout, and a base Python's packages, in order."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from npu_emulator.setup.cache import cached, run_step
from stand_in.mutations import Mutation, mutated

PINNED_VERSION = "2.13.0"
CHECKOUT = Path(__file__).resolve().parents[3]
_DEFAULTS = {"TASK_QUEUE_ENABLE": "0", "NPU_EMULATOR_MEMORY_MB": "1024", "NPU_EMULATOR_CANN": "8.5.0"}
# The base Python runs this, because the wheel and the runtime must suit its torch.
_PREPARE = """
import importlib.util, json, site, sys
sys.path.insert(0, sys.argv[1])
from npu_emulator import EmulatorError, Machine
from npu_emulator.setup.cache import cached, pip_install
from npu_emulator.setup.installation import Installation
try:
    made = Installation.prepare(Machine(wheel=sys.argv[2]))
    folders = ([site.getusersitepackages()] if site.ENABLE_USER_SITE else []) + site.getsitepackages()
    if not importlib.util.find_spec("yaml"):
        install = lambda folder: pip_install("Cannot install pyyaml, which torch_npu imports.", folder, "pyyaml")
        folders.append(str(cached("yaml", sys.version, install)))
except EmulatorError as error:
    sys.exit(str(error))
paths = [made.machine.wheel, made.site, made.toolchains[0], made.compile_cache()]
print(json.dumps([sys.version, list(map(str, paths)), folders, made.environment()]))
"""


@dataclass(frozen=True)
class StandIn:
    python: Path
    wheel: Path  # the folder that holds the torch_npu package
    variables: Mapping[str, str]  # those that CANN's set_env.sh would set
    compile_cache: Path

    @classmethod
    def create(
        cls,
        python: str = sys.executable,
        version: str = PINNED_VERSION,
        mutations: Sequence[Mutation] = (),
        ascendc: bool = False,
    ) -> StandIn:
        """`python` must have pip and the CPU build of the wheel's torch. No backend has a toolchain unless asked."""

        def prepare(wheel: str | Path) -> list:
            failure = f"Cannot set up the emulator for {python}."
            return json.loads(run_step(failure, python, "-c", _PREPARE, CHECKOUT / "plugins", wheel))

        prepared = prepare(version)
        if mutations:
            prepared = prepare(mutated(Path(prepared[1][0]), mutations))
        release, (package, site, autofuse, compile_cache), base_folders, variables = prepared
        ours = [Path(__file__).resolve().with_name("site")]
        ours += [CHECKOUT / name for name in ("conformance", "plugins", "reports", "suites")]
        lines = [
            *map(str, [site, *([autofuse] if ascendc else []), *ours]),
            *(f"import site; site.addsitedir({folder!r})" for folder in base_folders),
            "import npu_emulator.import_hooks; npu_emulator.import_hooks.install()",
        ]
        files = {
            "stand_in.pth": "\n".join(lines) + "\n",
            # pytest then finds the checkout's plugin from any folder, whether or not the base has it installed.
            "stand_in-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: stand-in\nVersion: 0\n",
            "stand_in-0.dist-info/entry_points.txt": "[pytest11]\nnpu = pytest_npu.plugin\n",
        }

        def build(folder: Path) -> None:
            run_step("Cannot make a virtual environment.", python, "-m", "venv", "--without-pip", folder)
            (packages,) = folder.glob("lib/python*/site-packages")
            for name, text in files.items():
                (packages / name).parent.mkdir(exist_ok=True)
                (packages / name).write_text(text)

        kept = ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "LD_LIBRARY_PATH", "NPU_EMULATOR_WHEEL")
        python_in_venv = cached("venv", (release, files), build) / "bin/python"
        return cls(python_in_venv, Path(package).parent, {name: variables[name] for name in kept}, Path(compile_cache))

    def environment(self, changes: Mapping[str, str | None] | None = None) -> dict[str, str]:
        """This process's variables, as sourcing CANN's set_env.sh would leave them. None unsets one."""
        given = {**os.environ, **(changes or {})}
        renamed = {"NPU_EMULATOR_" + name[9:]: value for name, value in given.items() if name.startswith("STAND_IN_")}
        variables = {
            **_DEFAULTS,
            "TORCHINDUCTOR_CACHE_DIR": str(self.compile_cache),
            **os.environ,
            **self.variables,
            "PATH": os.pathsep.join([str(self.python.parent), *os.get_exec_path()]),
            **(changes or {}),
            **renamed,
        }
        return {name: value for name, value in variables.items() if value is not None}

    def run(
        self, *arguments: str | Path, cwd: Path | None = None, timeout: float = 600, **changes: str | None
    ) -> subprocess.CompletedProcess[str]:
        """Run the environment's Python with these arguments. Other keywords are environment variables."""
        return subprocess.run(
            [self.python, *arguments],
            env=self.environment(changes),
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            text=True,
            errors="replace",
        )
