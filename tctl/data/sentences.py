"""What one speaker said, as sentences of hashed words, and the way back from a phrase to its text."""

import unicodedata
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._core.content.sentences import Mark, read_sentences, recurring_phrases, word_spans
from tctl._core.content.words import UNSPACED, TextColumn
from tctl._util import parallel
from tctl._util.types import Flags, Integers

_STOPS = ".!?。؟۔।॥።။។"
# Punctuation lies below this, once its form is plain.
_N_MARKS = 0x3100
_PIECE_BYTES = 1 << 20
# A phrase gives way to the longest one that this share of its uses lie in.
_AGREEMENT, _MOST_WORDS = 0.8, 16


class Sentences:
    """Messages in the order that they were said, and the decision to which each belongs."""

    def __init__(self, messages: Any, decision: Integers, n_threads: int | None) -> None:
        self.messages, self.decision = messages, decision
        column = TextColumn(messages)
        parts = parallel.pieces(len(messages), messages.nbytes // _PIECE_BYTES)
        read = parallel.run(
            lambda i: read_sentences(column, parts[i].start, parts[i].stop, _marks()), len(parts), n_threads
        )
        #: `words` has a 0 after each sentence. The others are per sentence, and a size counts that 0.
        self.words, self.message, self.sizes, self.hashes = map(np.concatenate, zip(*read, strict=True))
        self.starts = np.cumsum(self.sizes) - self.sizes

    def sentence_at(self, places: Any) -> Any:
        return self.starts.searchsorted(places, "right") - 1

    def are_characters(self, places: Any) -> Flags:
        """Which are from a script without spaces, such as Chinese, where each character passes for a word."""
        words = self.words[places]
        return np.asarray(np.any([(low <= words) & (words <= high) for low, high in UNSPACED], axis=0))

    def length(self, place: int, n_words: int) -> float:
        """Of a phrase in real words, of which such a character is about half."""
        return n_words - np.count_nonzero(self.are_characters(slice(place, place + n_words))) / 2

    def recurring(
        self, sentences: Integers, owners: Integers, n_words: int, fewest: int
    ) -> tuple[NDArray[np.uint64], Integers, Integers]:
        """The key, place and sentence of some uses of phrases, among some sentences in their owners' order.

        They include each owner's first use of every phrase that `fewest` owners share. A lone character is
        no phrase, since it is a part of many unrelated words.
        """
        starts, sizes = self.starts[sentences], self.sizes[sentences]
        keys, places, at = recurring_phrases(
            self.words, starts, sizes, owners.astype(np.int64), n_words, fewest
        )
        kept = ~self.are_characters(places) if n_words == 1 else slice(None)
        return keys[kept], places[kept], sentences[at[kept]]

    def uses(self, place: int, n_words: int) -> Integers:
        """Every place of the phrase that starts at one."""
        places = np.flatnonzero(self.words == self.words[place])
        for i in range(1, n_words):
            places = places[self.words[places + i] == self.words[place + i]]
        return places

    def widened(self, places: Integers, n_words: int, most_words: int = _MOST_WORDS) -> tuple[Integers, int]:
        """The places and length of the longest phrase around most of these uses of a shorter one."""
        enough = _AGREEMENT * len(places)
        for leftwards in (False, True):
            while self.length(places[0], n_words) < most_words:
                beside = self.words[places - 1 if leftwards else places + n_words]
                words, counts = np.unique(beside, return_counts=True)
                if counts.max() < enough or not (word := words[counts.argmax()]):
                    break
                places, n_words = places[beside == word] - leftwards, n_words + 1
        return places, n_words

    def text(self, place: int, n_words: int) -> str:
        """A phrase as it was written there."""
        message = self.message[self.sentence_at(place)]
        first = np.count_nonzero(self.words[self.starts[self.message.searchsorted(message)] : place])
        spans = word_spans(TextColumn(self.messages), message, _marks())[first : first + n_words]
        return str(self.messages[message].as_py().encode()[spans[0][0] : spans[-1][1]].decode())


@cache
def _marks() -> NDArray[np.uint8]:
    """By hash, which for one character is its code point. A hash of 0 would pass for a sentence's end."""
    marks = np.array([unicodedata.category(chr(code))[0] == "P" for code in range(_N_MARKS)], np.uint8)
    marks[0] = Mark.PAUSE
    marks[list(map(ord, _STOPS))] = Mark.STOP
    return marks
