"""Probes that set something right after the import, and see whether it takes effect. Each gets a process of its own."""

import contextlib
import io
import logging
import multiprocessing
import os
import random
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from npu_conformance import replacements
from npu_suites.helpers.patches.answers import attempt

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)


def state_of_python() -> Any:
    root = logging.getLogger()
    return {
        "logging": (root.level, len(root.handlers), root.manager.disable, logging.getLoggerClass().__name__),
        "signals": [getattr(each, "__name__", each) for each in map(signal.getsignal, _SIGNALS)],
        "recursion limit": sys.getrecursionlimit(),
        "streams": (sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__),
        "cores": sorted(os.sched_getaffinity(0)),
        "umask": os.umask(0),
    }


def state_of_torch() -> Any:
    return {
        "defaults": (torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "precision": (torch.get_float32_matmul_precision(), torch.get_autocast_dtype("cpu")),
        "backends": (torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()),
        "sharing": torch.multiprocessing.get_sharing_strategy(),
        "checks of distributions": attempt(lambda: torch.distributions.Normal(0.0, -1.0).scale),
    }


def variables_of_torch() -> Any:
    """A variable that the import sets would win over the user's later `os.environ.setdefault`, and reach children."""
    ours = ("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE", "TORCH_LOGS", "TORCH_FORCE", "OMP_", "MKL_", "CUDA_")
    return {name: value for name, value in os.environ.items() if name.startswith(ours)}


def reading_variables() -> Any:
    os.environ["PROBE"] = "first"
    seen = [os.getenv("PROBE")]
    os.environ["PROBE"] = ""
    seen += [os.getenv("PROBE", "default"), os.environ.get("PROBE")]
    del os.environ["PROBE"]
    return seen, os.getenv("PROBE", default=3), os.environ.get("PROBE"), attempt(os.getenv, 1)


def start_method() -> Any:
    torch.multiprocessing.set_start_method("spawn")
    return multiprocessing.get_start_method()


def thread_counts() -> Any:
    torch.set_num_interop_threads(3)
    torch.set_num_threads(3)
    return torch.get_num_interop_threads(), torch.get_num_threads()


def basic_logging() -> Any:
    logging.basicConfig(stream=(stream := io.StringIO()), level=logging.INFO, format="%(name)s: %(message)s")
    logging.getLogger("ours").info("hello")
    return stream.getvalue()


def log_levels() -> Any:
    logger = logging.getLogger("torch.distributed")
    replacements.set_logs(distributed=logging.DEBUG)
    during = logger.getEffectiveLevel()
    replacements.set_logs()
    return during, logger.getEffectiveLevel(), attempt(replacements.set_logs, distributed="loud")


def warnings_are_shown() -> Any:
    """Also on a rank other than 0, where torch_npu hides its own."""
    os.environ["RANK"] = "1"
    with contextlib.redirect_stderr(stream := io.StringIO()):
        for line in (1, 2):
            warnings.warn_explicit("hello", UserWarning, "ours.py", line)
        warnings.warn_explicit("hidden by default", PendingDeprecationWarning, "ours.py", 3)
    warnings.simplefilter("error")
    return stream.getvalue(), attempt(warnings.warn, "hello")


def warnings_go_to_logging() -> Any:
    logging.basicConfig(stream=(stream := io.StringIO()))
    logging.captureWarnings(True)
    warnings.warn_explicit("hello", UserWarning, "ours.py", 1)
    return stream.getvalue()


def uncaught_errors_are_shown() -> Any:
    with contextlib.redirect_stderr(stream := io.StringIO()):
        sys.excepthook(KeyError, KeyError("ours"), None)
    return stream.getvalue()


def default_dtype_and_device() -> Any:
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("meta")
    return torch.ones(2), torch.nn.Linear(1, 1), torch.tensor([1.5], device="cpu")


def variables_of_the_compiler() -> Any:
    """Its settings read them when they are first imported, so `import torch_npu` must not import those."""
    os.environ |= {"TORCHINDUCTOR_MAX_AUTOTUNE": "1", "TORCHINDUCTOR_COMPILE_THREADS": "3", "TORCHDYNAMO_VERBOSE": "1"}
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder := Path("cache").absolute())
    inductor, dynamo = replacements.compiler_config("inductor"), replacements.compiler_config("dynamo")
    return inductor.max_autotune, inductor.compile_threads, dynamo.verbose, folder.is_dir()


def settings_survive_the_first_compile() -> Any:
    """torch_npu patches Dynamo only then."""
    random.seed(1)
    torch.manual_seed(1)
    dynamo = replacements.compiler_config("dynamo")
    dynamo.recompile_limit, dynamo.capture_scalar_outputs = 3, True
    torch.compiler.list_backends()
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    settings = {name: value for name, value in dynamo.get_config_copy().items() if isinstance(value, (bool, int))}
    return settings, random.random(), torch.rand(1), start_method(), basic_logging()
