"""Runs a case on the CPU, eagerly and compiled, and turns the differences into a failure."""
