"""What each column is read for, from the arguments that the readers share.

A role is an argument's name, such as "score". An argument that names several columns gives each a role
such as "text:user", whose second part is its name in `Corpus.content`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tctl.data.content import is_agents
from tctl.data.labels import column_names
from tctl.errors import InputError

#: Several columns, or by the names that they are to have.
type ColumnList = str | Sequence[str] | Mapping[str, str]

#: The kinds of role with a value per row. The others have one per dialogue.
PER_ROW = ("turn", "reward", "propensity", "text", "numbers", "clock", "speaker")
#: The kinds of role whose columns nobody named: they may be absent, or hold something else.
GUESSED = ("clock", "speaker")
AGENT_WORDS = ("assistant", "agent", "bot", "system")
_REPLY = re.compile("reply|response|answer", re.IGNORECASE)


@lru_cache(1024)
def kind_of(role: str) -> str:
    return role.partition(":")[0]


def of_kind[T](kind: str, by_role: Mapping[str, T]) -> dict[str, T]:
    """The entries of one argument, by their names."""
    return {role.partition(":")[2]: value for role, value in by_role.items() if kind_of(role) == kind}


def single_roles(**named: str | None) -> dict[str, str]:
    for role, name in named.items():
        if not isinstance(name, str) and (name is not None or role == "dialogue"):
            raise InputError(f"{role}= must be the name of one column, not {name!r}.")
    return {role: name for role, name in named.items() if name is not None}


def listed_roles(**named: ColumnList | None) -> dict[str, str]:
    roles: dict[str, str] = {}
    for kind, given in named.items():
        names = column_names(kind, () if given is None else given)
        columns = column_names(kind, list(given.values())) if isinstance(given, Mapping) else names
        roles |= {f"{kind}:{name}": column for name, column in zip(names, columns, strict=True)}
    return roles


def with_the_action(roles: Iterable[str]) -> frozenset[str]:
    """The text and numbers whose names say that they came with their row's action, or after it."""
    online = (role for role in roles if kind_of(role) in ("text", "numbers"))
    return frozenset(role for role in online if is_agents(role) or _REPLY.search(role))


def as_saved(**named: ColumnList | None) -> dict[str, Any]:
    """The arguments that name any column, as a model file holds them."""
    return {
        kind: dict(given) if isinstance(given, Mapping) else list(names)
        for kind, given in named.items()
        if given is not None and (names := column_names(kind, given))
    }


def one_or_more(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
