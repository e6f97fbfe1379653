"""Writes and reads JUnit XML."""
