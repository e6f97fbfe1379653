"""Programs for the `rewrites` suite."""

from npu_suites.helpers.rewrites import arithmetic, fusions, products, views

REWRITES = {each.name: each for module in (views, arithmetic, products, fusions) for each in module.REWRITES}
