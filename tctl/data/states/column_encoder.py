"""What one column's rule in `States` becomes once it is learnt: a map from raw values to codes."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from tctl._util import archive
from tctl._util.types import Case, Codes, Flags, Floats, Integers
from tctl.data.labels import MISSING_WORDS, Labels, label_key, spelling
from tctl.errors import InputError, one_of

_LONG_FRACTION = re.compile(r"-?[0-9]{1,7}\.[0-9]{7,}")
# The label of a bin that no training value fell into. No table shows it, since no state holds it.
_EMPTY_BIN = "(unseen)"


@dataclass(frozen=True, eq=False)
class ColumnEncoder:
    """A value is renamed by `merged`, then cut at `edges` if there are any, then found among `labels`."""

    labels: Labels
    merged: Mapping[str, str]
    edges: tuple[float, ...] | None = None

    @classmethod
    def learn(
        cls, logged: Labels, visits: Floats, merge: Mapping[str, str], bins: int | Sequence[float] | None
    ) -> tuple[Self, Integers]:
        """The encoder for a column whose labels occur `visits` times, and its code for each that occurs."""
        used = visits.nonzero()[0]
        seen = logged if len(used) == len(logged) else logged.take(used)
        merged = {label_key(old, logged.case): new for old, new in merge.items()}
        encoder = cls(seen, merged)
        codes: Integers = np.arange(len(used))
        if bins is not None:
            numbers = np.array([encoder._number(text) for text in seen.spellings])
            edges = quantile_edges(numbers, visits[used], bins) if isinstance(bins, int) else tuple(bins)
            codes = np.where(np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers, "right"))
            filled = np.bincount(codes, minlength=len(edges) + 2) > 0
            names = np.where(filled, _bin_labels(edges), _EMPTY_BIN).tolist()
            encoder = cls(Labels(logged.name, tuple(names), logged.case), merged, edges)
        elif merged:
            labels, codes = Labels.of(logged.name, map(encoder._renamed, seen.spellings), logged.case)
            encoder = cls(labels, merged)
        code_of_logged = np.full(len(logged), -1, np.int32)
        code_of_logged[used] = codes
        return encoder, code_of_logged

    def _renamed(self, value: object) -> object:
        return self.merged.get(label_key(value, self.labels.case), value) if self.merged else value

    def _number(self, value: object) -> float:
        text = spelling(self._renamed(value))
        try:
            return float(text)
        except ValueError:
            if text.casefold() in MISSING_WORDS:
                return math.nan
            with suppress(ValueError):
                return float(label_key(text))
            raise InputError(
                f"Column {self.labels.name!r} is cut into bins, but {text!r} is not a number. Correct it, or "
                "use merge to turn it into a number or into the empty label."
            ) from None

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.labels.spellings)}

    def code(self, value: object, case: Case = "error") -> int:
        """The code of a raw value, or -1 for one never seen."""
        if self.edges is not None:
            number = value if isinstance(value, float) and not self.merged else self._number(value)
            return 0 if math.isnan(number) else 1 + bisect_right(self.edges, number)
        value = self._renamed(value)
        code = self._by_spelling.get(value) if isinstance(value, str) else None
        if code is None:
            code = self.labels.code(value, case=case)
        return code if code >= 0 else self._code_otherwise_spelt(value)

    def _code_otherwise_spelt(self, value: object) -> int:
        """A log may hold an enum's name, or a 32-bit number that was widened on its way here."""
        texts: list[object] = []
        # One that equals its value must find what that finds.
        if isinstance(value, Enum) and value != value.value:
            texts = [value.name, str(value)]
        elif isinstance(value, (list, set, dict)) or getattr(value, "ndim", 0) > 0:
            raise InputError(
                f"The value of {self.labels.name!r} must be one label, not a {type(value).__name__}. Take it "
                "out of its container, or pass a frame's row in place of the frame."
            )
        elif _LONG_FRACTION.fullmatch(text := spelling(value)) and float(np.float32(text)) == float(text):
            texts = [np.float32(text)]
        codes = (self.labels.code(self._renamed(text), case="keep") for text in texts)
        return next((code for code in codes if code >= 0), -1)

    def codes(self, logged: Labels, used: Integers) -> Codes:
        """The code of each of a log's labels. Those not `used` are not examined, and get -1."""
        codes = np.full(len(logged), -1, np.int32)
        present = np.bincount(used, minlength=len(logged)).nonzero()[0]
        codes[present] = [self.code(value, logged.case) for value in logged.decode(present)]
        return codes

    def is_new(self, codes: Integers) -> Flags:
        """Which of some codes stand for a label, or a bin, that the training log never held."""
        if self.edges is None:
            return codes < 0
        return np.array([name == _EMPTY_BIN for name in self.labels.spellings])[codes]

    def to_tree(self) -> archive.Tree:
        return {
            "name": self.labels.name,
            "labels": self.labels.spellings,
            "case": self.labels.case,
            "merged": list(self.merged.items()),
            "edges": None if self.edges is None else np.array(self.edges, np.float64),
        }

    @classmethod
    def from_tree(cls, tree: archive.Tree) -> Self:
        one_of("case", tree["case"], ("error", "merge", "keep"))
        labels = Labels(str(tree["name"]), archive.texts(tree, "labels"), tree["case"])
        merged = {label_key(old, labels.case): str(new) for old, new in tree["merged"]}
        if tree["edges"] is None:
            return cls(labels, merged)
        return cls(labels, merged, tuple(archive.array(tree, "edges", np.float64, len(labels) - 2).tolist()))


def quantile_edges(numbers: Floats, visits: Floats, n_bins: int) -> tuple[float, ...]:
    """The cuts between distinct values that come nearest to equal shares."""
    finite = np.isfinite(numbers)
    values, position = np.unique(numbers[finite], return_inverse=True)
    if len(values) <= n_bins:
        return tuple(values[1:].tolist())
    share_below = np.cumsum(np.bincount(position, visits[finite]))[:-1] / visits[finite].sum()
    midpoints = (share_below[:-1] + share_below[1:]) / 2
    cuts = np.unique(np.searchsorted(midpoints, np.arange(1, n_bins) / n_bins))
    return tuple(values[cuts + 1].tolist())


def _bin_labels(edges: tuple[float, ...]) -> tuple[str, ...]:
    if not edges:
        return ("", "any")
    texts = [label_key(edge) for edge in edges]
    return ("", f"<{texts[0]}", *(f"[{low}, {high})" for low, high in pairwise(texts)), f">={texts[-1]}")
