class ReportError(Exception):
    """A file that cannot be read or written. The message is for the user, and names the file and the cause."""
