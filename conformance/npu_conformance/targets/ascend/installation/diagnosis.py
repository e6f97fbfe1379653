"""Error messages, with a fix, for the usual broken installations."""

import re
import shlex
import sys
from collections.abc import Mapping

from npu_conformance.targets.ascend.installation import hardware

_MISSING_LIBRARY = re.compile(r"(lib[\w.+-]+): cannot open shared object file")
_CANN_LIBRARY = re.compile(r"lib(?:hccl|hcomm|ascend|acl|ge_|graph|opapi|nnopbase|runtime|msprof)")
_DRIVER_LIBRARY = re.compile(r"lib(?:ascend_hal|drv)")
_ACCELERATORS = {"cuda": "CUDA", "hip": "ROCm", "xpu": "XPU"}
_RELEASE = re.compile(r"(\d+\.\d+)(?:\.\d+)?")


def not_installed(torch_version: str | None) -> str:
    release = _RELEASE.match(torch_version or "")
    requirement = f"'torch-npu=={release.group()}.*'" if release else "torch-npu"
    return (
        f"torch_npu is not installed for {sys.executable}. Use the Python that has it, or install the wheel that "
        f"matches your torch and CANN: pip install {requirement}. With no Ascend card, use --npu-target=emulator "
        "or --npu-target=sim."
    )


def other_torch(torch_version: str | None, wheel_version: str | None) -> str | None:
    """Each wheel is compiled against the line of torch that it is numbered after. With another it can crash."""
    ours, theirs = _RELEASE.match(torch_version or ""), _RELEASE.match(wheel_version or "")
    if not ours or not theirs or ours.group(1) == theirs.group(1):
        return None
    return (
        f"torch_npu {wheel_version} is built for torch {theirs.group()}, but torch {torch_version} is installed. "
        f"Install the CPU build of torch {theirs.group()}, or a wheel for this torch: "
        f"pip install 'torch-npu=={ours.group()}.*'."
    )


def other_build(torch_build: Mapping[str, object]) -> str | None:
    """`torch_build` is the contents of `torch.version`."""
    kind = next((name for key, name in _ACCELERATORS.items() if torch_build.get(key)), None)
    return kind and _needs_cpu_build(str(torch_build["__version__"]), kind)


def failed_import(error: BaseException, torch_version: str | None) -> str:
    """Why torch or torch_npu did not import."""
    # torch wraps the errors of the extensions that it loads by itself.
    while error.__cause__ is not None and "Failed to load the backend extension" in str(error):
        error = error.__cause__
    message = str(error).strip()
    original = f"{type(error).__name__}: {message.splitlines()[0] if message else ''}"
    missing = _MISSING_LIBRARY.search(message)
    library = missing.group(1) if missing else ""

    if "Two accelerators cannot be used" in message:
        return f"{_needs_cpu_build(torch_version, 'another accelerator')} ({original})"
    if _DRIVER_LIBRARY.match(library):
        return (
            "The Ascend driver's libraries are not found. Install the driver (in a container, mount "
            f"/usr/local/Ascend/driver) and add its lib64/driver folder to LD_LIBRARY_PATH. ({original})"
        )
    if _CANN_LIBRARY.match(library) or "set_env.sh" in message:
        return f"CANN is not set up in this shell. {_source_cann()} ({original})"
    if "undefined symbol" in message:
        # Mangled names are C++, and so torch's. CANN's interface is C.
        culprit = f"torch {torch_version}" if "undefined symbol: _Z" in message else "this CANN"
        return f"This torch_npu was not built for {culprit}. Install versions that belong together. ({original})"
    return f"torch_npu could not be imported. {type(error).__name__}: {message}"


def no_cards() -> str:
    if evidence := hardware.hardware_evidence():
        return (
            f"No Ascend card answers, although {evidence}. Check `npu-smi info`, that this user may open "
            "/dev/davinci*, and that no other container holds the cards."
        )
    return (
        "No Ascend card was found, and no driver or /dev/davinci* device node. Install the driver and check "
        "`npu-smi info`; a container needs the device nodes passed in. With no Ascend card, use --npu-target=emulator, "
        "or --npu-target=sim from a Python without torch_npu."
    )


def _needs_cpu_build(torch_version: str | None, accelerator: str) -> str:
    return (
        f"torch {torch_version} is built for {accelerator}, and torch_npu needs the CPU build. Replace it with the CPU "
        "build of the same version, from https://download.pytorch.org/whl/cpu. A plain `pip install torch` can give a "
        "CUDA build, on aarch64 too."
    )


def _source_cann() -> str:
    if script := hardware.set_env_script():
        return f"Run: source {shlex.quote(str(script))}"
    return "Install the CANN toolkit if it is missing, and run `source set_env.sh` from its folder."
