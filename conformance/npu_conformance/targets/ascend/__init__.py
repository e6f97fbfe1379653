"""Real Ascend cards, through torch_npu. Importing this package loads no torch."""

from npu_conformance.targets.ascend.installation.hardware import ascend_is_present
from npu_conformance.targets.ascend.target import AscendTarget

__all__ = ["AscendTarget", "ascend_is_present"]
