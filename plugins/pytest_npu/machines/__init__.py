"""The machines of a run, their cards and their worker processes. Nothing here imports torch."""
