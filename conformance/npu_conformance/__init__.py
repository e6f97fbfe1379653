"""Runs cases on a device, eagerly and compiled, and judges them against a float64 reference. No pytest here."""

import sys

from npu_conformance._old_paths import OldPathFinder

sys.meta_path.append(OldPathFinder())
