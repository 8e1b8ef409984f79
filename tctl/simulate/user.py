"""The probabilities of the simulated restaurant user."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tctl.errors import InputError, finite_number


@dataclass(frozen=True, kw_only=True)
class RestaurantUser:
    """A caller who wants one food, area and price, and the speech recogniser that hears them.

    A turn has four stages.

    1. The system acts. ask_X asks for X, and confirm_X reads it back for a yes or no. implicit_X mentions its
       value, if it has one, and asks for the first other empty slot.
    2. The caller hangs up, stays silent or responds. A response may deny the value read back, and give slots.
    3. The recogniser rejects the response, or hears each part of it rightly or wrongly.
    4. A denial empties the slot read back, and any other response confirms it. A value heard fills its slot.

    Each argument is a probability, or a triple of them for a slot that the caller has given never, once and
    more often. The defaults are judgements of what is plausible on a telephone line. They were fitted to no
    data and to no result.

    Args:
        hang_up: Hangs up instead of responding. Rare at first, and likelier once they have had to repeat
            themselves.
        silence: Lets the turn time out. An occasional lapse.
        open_answer: Gives a slot after a greeting. An open prompt draws about two of three constraints, and
            few repeats.
        answer: Gives the slot that was asked for. Callers with a task cooperate.
        volunteer: Adds a slot that they have never given and were not asked for. Most answer only the
            question.
        slip: Denies a right value, or says yes to a wrong one when asked outright. A rare mistake.
        notice: Objects to a wrong value that is only mentioned in passing. That takes an interruption, so
            many do not.
        correct: Gives the right value along with a denial. "No, Italian" is a little commoner than a bare
            "no".
        reject: The recogniser discards the whole utterance. One turn in ten, as on a noisy line.
        confuse: It hears a value as another one. Often enough that confirming is a real choice.
        flip: It swaps yes and no, or misses an objection. Two words are much easier than a list of values.

    Example:
        >>> from tctl import simulate
        >>> bad_line = simulate.RestaurantUser(confuse=0.3, reject=0.2)
        >>> simulate.true_score(None, user=bad_line) < simulate.true_score(None)
        True
    """

    hang_up: tuple[float, float, float] = (0.01, 0.02, 0.06)
    silence: float = 0.05
    open_answer: tuple[float, float, float] = (0.6, 0.2, 0.1)
    answer: float = 0.95
    volunteer: float = 0.15
    slip: float = 0.02
    notice: float = 0.6
    correct: float = 0.6
    reject: float = 0.1
    confuse: float = 0.15
    flip: float = 0.03

    def __post_init__(self) -> None:
        for field in fields(RestaurantUser):
            name, value = field.name, getattr(self, field.name)
            if not isinstance(field.default, tuple):
                value = finite_number(name, value, least=0, most=1)
            elif np.shape(np.array(value, object)) == (3,):
                value = tuple(finite_number(f"{name}[{i}]", p, least=0, most=1) for i, p in enumerate(value))
            else:
                raise InputError(
                    f"{name} must be three probabilities, for a slot given never, once and more often, "
                    f"such as {field.default}, not {value!r}."
                )
            object.__setattr__(self, name, value)

    def probabilities(self) -> dict[str, Any]:
        """Each probability, or triple of them, by name."""
        return {field.name: getattr(self, field.name) for field in fields(RestaurantUser)}


_DEFAULT = RestaurantUser()


def user_or_default(user: RestaurantUser | None) -> RestaurantUser:
    if user is not None and not isinstance(user, RestaurantUser):
        raise InputError(f"user must be a RestaurantUser, such as RestaurantUser(confuse=0.3), not {user!r}.")
    return user or _DEFAULT
