"""What every step of reading shares: the columns that were asked for, and the source that gives them."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from tctl._util.types import Case
from tctl.data.labels import label_key
from tctl.data.layout import Layout
from tctl.errors import InputError
from tctl.io.roles import GUESSED, kind_of, of_kind

MAX_TITLE_ROWS = 50
#: The roles that several fields of a transcript may fill together.
JOINED = ("dialogue", "group")
#: The usual names of a column that says who spoke, the likeliest first.
SPEAKER_COLUMNS = (
    *("speaker", "spk", "who", "role", "sender", "author", "actor", "from", "party", "participant", "side"),
    *("direction", "speaker_type", "speaker_role", "sender_type", "author_type", "author_role"),
)
#: By option, what exports often call its column. They are only ever suggested, never taken.
USUAL_NAMES = {
    "dialogue": (
        *("dialogue", "dialogue_id", "dialog_id", "conversation_id", "conversation", "session_id", "session"),
        *("chat_id", "call_id", "thread_id", "ticket_id"),
    ),
    "speaker": SPEAKER_COLUMNS,
    "text": ("text", "message", "utterance", "content", "body", "message_text"),
    "score": ("score", "rating", "csat", "satisfaction", "stars"),
}
EVENT_LOG_REMEDY = "Read such an event log with read_events(speaker={0!r}) (--speaker {0})."
#: Some thousands of rows, as Arrow arrays by requested column name.
type Batch = dict[str, Any]
#: Any thread may call it.
type Loader = Callable[[], Batch]


class BadRowError(Exception):
    """The row at `index` of a batch is unusable. Whoever catches this knows which line that is."""

    def __init__(self, index: int, problem: str, column: str | None = None) -> None:
        super().__init__(problem)
        self.index, self.problem, self.column = int(index), problem, column


@lru_cache(1024, typed=True)
def header_key(name: object) -> str:
    """What column names are compared by, so that "Call ID" finds call_id."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", str(name)).strip().casefold())


def flag_column(truncated: str | None, others: Iterable[object]) -> str | None:
    """The column that marks cut-off dialogues. Its default name yields to any other use of that column."""
    is_taken = truncated == "truncated" and truncated in map(header_key, others)
    return None if is_taken or not truncated else truncated


def other_use(role: str) -> str:
    """The remedy if a column only happens to have the name of an optional one."""
    if role != kind_of(role):
        return ""
    return f" If the column means something else, pass {role}=None (--{role} '')."


def joined_id(columns: list[list[str]]) -> list[str]:
    """One id from several fields. Different fields never make the same one."""
    if len(columns) == 1:
        return columns[0]
    return [
        "/".join([part.replace("%", "%25").replace("/", "%2F") for part in parts]) if any(parts) else ""
        for parts in zip(*columns, strict=True)
    ]


def usual_column(role: str, columns: Iterable[str]) -> str | None:
    """The column whose name suggests a role, if there is one."""
    by_key = {header_key(column): column for column in columns}
    return next((by_key[name] for name in USUAL_NAMES.get(role, ()) if name in by_key), None)


def list_columns(columns: Sequence[str]) -> str:
    return f"The columns are {[name[:60] for name in columns[:40]]}."


class MissingColumnError(InputError):
    """Its arguments are the column's name, the problem, the remedy, and the columns that there are."""

    def __str__(self) -> str:
        _, problem, remedy, columns = self.args
        return f"{problem} {remedy} {list_columns(columns)}"

    @property
    def columns(self) -> list[str]:
        return list(self.args[3])

    def with_remedy(self, remedy: str) -> InputError:
        """For a command in which another option, or none, named the column."""
        name, problem, _, columns = self.args
        return MissingColumnError(name, problem, remedy, columns)


@dataclass(frozen=True)
class Request:
    """The arguments of `read`. `optional` maps a role, such as "score", to its column's name."""

    dialogue: str
    state: tuple[str, ...]
    action: tuple[str, ...]
    optional: Mapping[str, str]
    missing: tuple[float | str, ...]
    case: Case
    #: The columns that a file need not hold, since its folder's name or the table of scores may give them.
    elsewhere: frozenset[str] = frozenset()
    #: The text and numbers that were not known before their row's action.
    own_row: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not self.action:
            raise InputError("action= must name at least one column.")
        outcomes = ("score", "completed", "truncated", "reward", "post", "hidden")
        known_later = {header_key(name): "action" for name in self.action}
        known_later |= {
            header_key(name): kind_of(role)
            for role, name in self.optional.items()
            if kind_of(role) in outcomes
        }
        online = [("the state", name) for name in self.state] + [
            (f"{kind_of(role)}=", name)
            for role, name in self.optional.items()
            if kind_of(role) in ("text", "numbers")
        ]
        score = self.optional.get("score")
        if score in of_kind("hidden", self.optional).values():
            raise InputError(f"{score!r} is the score, which cannot explain itself. Take it out of hidden=.")
        for argument, name in online:
            if role := known_later.get(header_key(name)):
                remedy = "" if role == "action" else f", or pass {role}=None if it is not the {role} column"
                raise InputError(
                    f"{name!r} is the {role} column, which the system does not know before it acts. "
                    f"Take it out of {argument}{remedy}."
                )

    @cached_property
    def roles(self) -> dict[str, str]:
        """The optional columns that were not only guessed at."""
        return {role: name for role, name in self.optional.items() if kind_of(role) not in GUESSED}

    @cached_property
    def wanted(self) -> tuple[str, ...]:
        """Every column that is read if it is there."""
        return tuple(dict.fromkeys([self.dialogue, *self.state, *self.action, *self.optional.values()]))

    @cached_property
    def guessed(self) -> frozenset[str]:
        """The columns that are read for a guess alone, so that nothing in them is an error."""
        return frozenset(self.optional.values()) - {
            self.dialogue,
            *self.state,
            *self.action,
            *self.roles.values(),
        }

    @cached_property
    def required(self) -> dict[str, str]:
        """The argument that named each column that must exist. A default optional name need not."""
        named = {name: kind_of(role) for role, name in self.roles.items() if name != role}
        named |= dict.fromkeys(self.state, "state") | dict.fromkeys(self.action, "action")
        named = {self.dialogue: "dialogue"} | named
        return {name: role for name, role in named.items() if name not in self.elsewhere}

    @cached_property
    def missing_keys(self) -> frozenset[str]:
        return frozenset(label_key(code, "merge") for code in self.missing)

    @property
    def layout(self) -> Layout:
        """What a model remembers, to read later logs in the same way."""
        roles = ("score", "completed", "group", "propensity")
        outcomes = {role: self.optional.get(role) for role in roles} | {
            "missing": list(map(str, self.missing))
        }
        turn, truncated = self.optional.get("turn"), self.optional.get("truncated")
        return Layout(
            dialogue=self.dialogue, turn=turn, truncated=truncated, case=self.case, outcomes=outcomes
        )

    def count_in(self, header: Sequence[object]) -> int:
        """How many of the required columns a row holds."""
        keys = set(map(header_key, header))
        return sum(header_key(name) in keys for name in self.required)

    def best_header(self, rows: Iterable[Sequence[object]]) -> int:
        """The position of the first row that holds the required columns, or else of the closest one."""
        counts = []
        for row in rows:
            counts.append(self.count_in(row))
            if counts[-1] == len(self.required):
                break
        return counts.index(max(counts))

    def refuse_data_above(
        self, rows: Sequence[Sequence[object]], header: int, place: Callable[[int], str]
    ) -> None:
        """A title lacks an id or an action, or else has neither a number nor an action where the data do."""
        at = self.locate(rows[header], place(header))
        texts = {
            i: {name: str(row[position]).strip() for name, position in at.items()}
            for i, row in enumerate(rows)
            if len(row) == len(rows[header])
        }
        action = self.action[0]
        if not at.keys() >= {self.dialogue, action}:
            return
        numeric = {self.dialogue, *(self.optional.get(role, "") for role in ("score", "turn"))} & at.keys()
        below = {row[action] for i, row in texts.items() if i > header}
        for i, row in texts.items():
            is_like = row[action] in below or any(re.fullmatch(r"-?[0-9][0-9.,]*", row[n]) for n in numeric)
            if i < header and row[self.dialogue] and row[action] and is_like:
                raise InputError(
                    f"{place(i)}: this looks like a row of data above the header, as when a sheet is sorted "
                    "with its header. Move the header to the top, or delete the row if it is a title."
                )

    def locate(self, header: Sequence[object], where: str, *, strict: bool = True) -> dict[str, int]:
        """The position in `header` of each requested column that it holds."""
        alike: dict[str, list[int]] = {header_key(name): [] for name in self.wanted}
        for i, key in enumerate(map(header_key, header)):
            if key in alike:
                alike[key].append(i)
        positions = {}
        for name in self.wanted:
            matches = alike[header_key(name)]
            matches = [i for i in matches if header[i] == name] or matches
            if len(matches) > 1 and name not in self.guessed:
                raise InputError(f"{where}: {len(matches)} columns are called {name!r}. Rename all but one.")
            if matches:
                positions[name] = matches[0]
            elif strict and name in self.required:
                raise self._no_column(name, list(map(str, header[:10_000])), where)
        return positions

    def _no_column(self, name: str, names: list[str], where: str) -> InputError:
        def guess(missing: str) -> str:
            usual = usual_column(missing, names)
            close = [usual] if usual else difflib.get_close_matches(missing, [each[:60] for each in names], 1)
            return f" Did you mean {close[0]!r}?" if close else ""

        role, keys = self.required[name], set(map(header_key, names))
        problem = f"{where}: there is no column {name!r}.{guess(name)}"
        absent = [other for other in self.required if other != name and header_key(other) not in keys]
        others = "".join(
            f" Nor is there {other!r}{self._option_for(other)}.{guess(other)}" for other in absent[:5]
        )
        remedy = f"Name the right one with {role}= (--{role})."
        speakers = [column for column in names if f"speaker:{header_key(column)}" in self.optional]
        if speakers and role == "action":
            remedy += f" Is each row an utterance of either side? {EVENT_LOG_REMEDY.format(speakers[0])}"
        return MissingColumnError(name, problem + others, remedy, names)

    def _option_for(self, name: str) -> str:
        """Nothing for actions and states, which commands name by various options."""
        return "" if (role := self.required[name]) in ("action", "state") else f" (--{role})"


@dataclass(frozen=True, eq=False)
class Source:
    """One file or table, opened."""

    loaders: Iterator[Loader]
    #: Where the data row with this index is, for a message: "calls.csv, line 12".
    place: Callable[[int], str]
    #: Semicolons separate the cells, so a comma in a number is a decimal mark.
    decimal_comma: bool = False
    #: The cells that its folders give, as in lang=en.
    partition: tuple[str, ...] = ()
    #: How much of it the loaders given so far cover.
    share_read: Callable[[], float] = lambda: 0


@dataclass(frozen=True)
class Place:
    """Where a batch starts."""

    source: Source
    first_row: int

    def of(self, row: int, column: str | None = None) -> str:
        line = self.source.place(self.first_row + row)
        return line if column is None else f"{line}, column {column!r}"

    def error(self, error: BadRowError) -> InputError:
        return InputError(f"{self.of(error.index, error.column)}: {error.problem}")
