"""The simulator's exception."""


class SimulatorError(RuntimeError):
    """The simulator cannot do what was asked. The message names the cause and can be shown to a user."""
