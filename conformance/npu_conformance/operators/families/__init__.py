"""Input families: further cases made from an operator's samples, of the kinds on which kernels go wrong."""
