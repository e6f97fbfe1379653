"""A virtual environment that sees the wheel, this checkout, and the packages of a base Python, in that order."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stand_in.cache import cached, run_step
from stand_in.cann import build_cann
from stand_in.wheel import PINNED_VERSION, Mutation, install_wheel, mutate_wheel

CHECKOUT = Path(__file__).resolve().parents[3]
_STARTUP = Path(__file__).resolve().with_name("site")
_DESCRIBE_PYTHON = """
import importlib.util, json, site, sys
torch = importlib.util.find_spec("torch") or sys.exit("This Python has no torch.")
folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
print(json.dumps([sys.version, sys.prefix, torch.origin, folders]))
"""


@dataclass(frozen=True)
class StandIn:
    python: Path
    wheel: Path  # the folder that holds the torch_npu package
    cann: Path
    base_prefix: Path

    @classmethod
    def create(
        cls, python: str = sys.executable, version: str = PINNED_VERSION, mutations: Sequence[Mutation] = ()
    ) -> StandIn:
        """`python` must have pip and the CPU build of the torch that this version of the wheel is for."""
        release, prefix, torch, base_folders = json.loads(run_step("use this Python", python, "-c", _DESCRIBE_PYTHON))
        wheel = install_wheel(python, version)
        cann = build_cann(wheel)
        if mutations:
            wheel = mutate_wheel(wheel, mutations)
        folders = [_STARTUP, *(CHECKOUT / name for name in ("conformance", "plugins", "reports", "suites"))]
        lines = [
            *map(str, folders),
            *(f"import site; site.addsitedir({folder!r})" for folder in base_folders),
            "import stand_in_startup",
        ]
        files = {
            "stand_in.pth": "\n".join(lines) + "\n",
            # pytest then finds the checkout's plugin from any folder, whether or not the base has it installed.
            "stand_in-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: stand-in\nVersion: 0\n",
            "stand_in-0.dist-info/entry_points.txt": "[pytest11]\nnpu = pytest_npu.plugin\n",
        }

        def build(folder: Path) -> None:
            run_step("make a virtual environment", python, "-m", "venv", "--without-pip", folder)
            (packages,) = folder.glob("lib/python*/site-packages")
            # Links, not path entries: the wheel looks for its acl.json in a torch_npu folder beside torch's.
            for entry in (*wheel.iterdir(), Path(torch).parent):
                (packages / entry.name).symlink_to(entry)
            for name, text in files.items():
                (packages / name).parent.mkdir(exist_ok=True)
                (packages / name).write_text(text)

        return cls(cached("venv", (release, wheel, torch, files), build) / "bin/python", wheel, cann, Path(prefix))

    def environment(self, changes: Mapping[str, str | None] | None = None) -> dict[str, str]:
        """This process's variables, as sourcing CANN's set_env.sh would leave them. None unsets one."""
        libraries = [str(self.cann / "lib64")]
        if (self.base_prefix / "conda-meta").is_dir():
            libraries.append(str(self.base_prefix / "lib"))  # conda keeps libtorch there
        variables = {
            "TASK_QUEUE_ENABLE": "0",
            **os.environ,
            "ASCEND_HOME_PATH": str(self.cann),
            "ASCEND_OPP_PATH": str(self.cann / "opp"),
            "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", *libraries),
            "PATH": _prepended("PATH", str(self.python.parent)),
            **(changes or {}),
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


def _prepended(variable: str, *folders: str) -> str:
    return os.pathsep.join(filter(None, [*folders, os.environ.get(variable)]))
