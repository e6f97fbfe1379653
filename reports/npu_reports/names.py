"""The names of levels, targets, precision policies and backends, which options and expectations share."""

LEVELS = ("smoke", "standard", "full")
TARGETS = ("ascend", "emulator", "sim", "cuda", "cpu")
PRECISIONS = ("default", "l0", "l1", "l2", "mixed")


def backend_name(text: str) -> str:
    """Our name for a backend. torch_npu calls its Triton backend `default`."""
    return "triton" if text.lower() == "default" else text.lower()
