"""The emulator's own errors."""


class EmulatorError(Exception):
    """The emulator could not be set up. The message names the cause and what to do about it."""


class NotEmulated(RuntimeError):
    """The emulator cannot do what was asked. This says nothing about torch_npu."""


class KernelFault(RuntimeError):
    """A generated kernel does something that has no defined result on a card, such as a store outside its buffer."""
