"""The toolbox's exceptions. Each is a `tctl.InputError` too."""

from tctl.errors import InputError


class Error(InputError):
    """The arrays are not an MDP."""

    default_msg = "The arrays are not an MDP."

    def __init__(self, msg: str | None = None) -> None:
        self.message = self.default_msg if msg is None else msg
        super().__init__(self.message)


class InvalidError(Error):
    """The arrays' shapes disagree, or a reward is not a number."""


class NonNegativeError(Error):
    default_msg = "A transition probability is negative."


class SquareError(Error):
    default_msg = "A transition matrix is not square."


class StochasticError(Error):
    default_msg = "A row of a transition matrix does not sum to 1."


class ArgumentError(InputError, AssertionError):
    """An argument is out of range. Programs written for pymdptoolbox catch this as an AssertionError."""
