"""Running tests in xdist workers that are pinned to cards, and replaced whenever they must be."""
