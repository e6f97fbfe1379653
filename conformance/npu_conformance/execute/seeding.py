"""Seeds every generator that a test may draw from. Importing this module does not import torch."""

import random

from npu_conformance.targets import Target


def seed_everything(seed: int, target: Target) -> None:
    import numpy
    import torch

    random.seed(seed)
    numpy.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    target.seed(seed)
