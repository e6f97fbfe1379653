"""Traces of Ascend's software and hardware in the file system."""

import os
from pathlib import Path

from npu_conformance.targets.ascend.installation.wheel import Wheel

_ROOT = Path("/")
_DRIVER_FILES = ("usr/local/Ascend/driver", "sys/module/drv_davinci_intf_host")
_SET_ENV_SCRIPTS = ("cann/set_env.sh", "ascend-toolkit/set_env.sh")


def ascend_is_present() -> str | None:
    """The evidence that this machine is meant to run on Ascend cards, whether or not it can."""
    if wheel := Wheel.installed():
        return f"torch_npu is installed in {wheel.folder}"
    return hardware_evidence()


def hardware_evidence() -> str | None:
    if nodes := sorted(_ROOT.glob("dev/davinci*")):
        return f"the Ascend device node {nodes[0]} exists"
    for name in _DRIVER_FILES:
        if os.path.exists(_ROOT / name):
            return f"an Ascend driver is installed in {_ROOT / name}"
    return None


def set_env_script() -> Path | None:
    """CANN's set_env.sh, if it is where the installer puts it for root or for a user."""
    homes = (_ROOT / "usr/local/Ascend", Path(os.path.expanduser("~/Ascend")))
    scripts = (home / script for home in homes for script in _SET_ENV_SCRIPTS)
    return next((script for script in scripts if os.path.isfile(script)), None)
