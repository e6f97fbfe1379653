"""python -m npu_emulator [options] -- COMMAND: runs a command whose Python then has torch_npu on the emulator."""

import argparse
import os
import sys

from npu_emulator import EmulatorError, Machine, install
from npu_emulator.machine import TRITON_BACKENDS


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m npu_emulator",
        description="Run a command with the real torch_npu on an emulated card. With no command, only build the "
        "emulator, and say why if it cannot run here.",
    )
    parser.add_argument("--wheel", help="a version, a .whl file, or a folder that holds a torch_npu package")
    parser.add_argument("--chip", help="the chip's name (Ascend910B4)")
    parser.add_argument("--backend", choices=("ascendc", *TRITON_BACKENDS), help="for a plain torch.compile")
    parser.add_argument("command", nargs="*", help="after --, such as: python script.py")
    options = parser.parse_args()

    given = {name: value for name in ("wheel", "chip") if (value := getattr(options, name))}
    if options.backend:
        os.environ["TORCHINDUCTOR_NPU_BACKEND"] = "default" if options.backend == "triton" else options.backend
    try:
        install(Machine.from_environment(**given, triton=options.backend in TRITON_BACKENDS))
    except EmulatorError as error:
        sys.exit(str(error))
    if options.command:
        program = sys.executable if options.command[0] == "python" else options.command[0]
        try:
            os.execvp(program, [program, *options.command[1:]])
        except OSError as error:
            sys.exit(f"Cannot run {program}: {error.strerror}.")


if __name__ == "__main__":
    main()
