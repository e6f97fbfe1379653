"""Named faults to plant in the simulator. Importing this package does not import torch."""

from npu_sim.faults.catalogue import CATALOGUE, Fault, Site, parse
from npu_sim.faults.firing import never_fired
from npu_sim.faults.planting import planted

__all__ = ["CATALOGUE", "Fault", "Site", "never_fired", "parse", "planted"]
