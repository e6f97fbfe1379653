"""Decides a failure of a whole function by its operator calls."""

locate = None
