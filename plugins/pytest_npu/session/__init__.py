"""Records the results of a run, and writes its reports."""
