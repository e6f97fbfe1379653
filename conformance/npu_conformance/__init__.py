"""Runs cases on a device, eagerly and compiled, and judges them against a float64 reference. No pytest here."""
