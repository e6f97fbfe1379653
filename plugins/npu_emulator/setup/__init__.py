"""Builds what the emulator needs, once, in the user's cache. Nothing here imports torch."""
