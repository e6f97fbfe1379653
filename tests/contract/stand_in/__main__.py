"""python tests/contract/stand_in run [options] -- python -m pytest --npu-target=ascend ..."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path


def main() -> None:
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    import stand_in

    parser = argparse.ArgumentParser(
        prog="python tests/contract/stand_in",
        description=stand_in.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    run = parser.add_subparsers(required=True, dest="action").add_parser("run", help="run a command on the stand-in")
    run.add_argument("--python", default=sys.executable, help="a Python with pip and the wheel's torch (this one)")
    run.add_argument("--wheel", default=stand_in.PINNED_VERSION, help="the version of torch-npu (%(default)s)")
    run.add_argument(
        "--mutate",
        nargs=3,
        action="append",
        default=[],
        metavar=("FILE", "OLD", "NEW"),
        help="use a scratch copy of the wheel in which OLD is replaced in torch_npu/FILE; may be repeated",
    )
    run.add_argument("command", nargs="+", help="after --; `python` is the stand-in's")
    options = parser.parse_args()

    try:
        mutations = [stand_in.Mutation(*words) for words in options.mutate]
        environment = stand_in.StandIn.create(options.python, options.wheel, mutations, ascendc=True).environment()
        os.execvpe(options.command[0], options.command, environment)
    except stand_in.StandInError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"Could not run {options.command[0]}: {error}")


if __name__ == "__main__":
    main()
