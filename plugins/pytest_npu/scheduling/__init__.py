"""Decides which worker runs which test, and what happens when a worker exits."""
