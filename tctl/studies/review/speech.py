"""Events in what is said: sentences, phrases, repeats, and very long or short messages."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from tctl._util.cells import Phrase
from tctl._util.codes import sum_by
from tctl._util.types import Flags, Integers
from tctl.data.content import is_agents
from tctl.data.sentences import Sentences
from tctl.studies.review.events import (
    Event,
    Family,
    Remark,
    Side,
    Sightings,
    Timeline,
    fewest_dialogues,
    lone,
)

TOOL_ERRORS = "(tool errors)"
_SUBJECTS = {"agent": "The bot", "user": "The user", TOOL_ERRORS: "A tool's error"}
_LONGEST_PHRASE = 3
# To say "yes" twice is no repeat, and a shorter phrase means little without its sentence.
_TELLING_WORDS = 3
_EXTREME_SHARE = 0.1
# A short phrase or a length is vague if so few sentences hold this share of its uses.
_FEW_SENTENCES, _MOST_USES = 6, 0.9


def speakers(log: Timeline, n_threads: int | None) -> Iterator[Speech]:
    """One for each column of text. An opening counts as part of the first decision."""
    content, offsets = log.corpus.content, log.corpus.offsets
    for name, messages in content.text.items():
        decision = np.arange(len(messages))
        if (opening := content.opening_text.get(name)) is not None:
            decision = np.concatenate([offsets[:-1], decision])
            order = decision.argsort(kind="stable")
            messages, decision = pa.concat_arrays([opening, messages]).take(order), decision[order]
        yield from Speech.if_any(log, name, messages, decision, n_threads)


def saying(speaker: str, wordings: list[str]) -> Phrase:
    *others, last = ["{}"] * len(wordings)
    listed = f"{', '.join(others)} or {last}" if others else last
    return _subject(speaker) + Phrase(f" says {listed}", *(f"“{wording}”" for wording in wordings))


def _subject(speaker: str) -> Phrase:
    return Phrase(_SUBJECTS[speaker]) if speaker in _SUBJECTS else Phrase("The column {}", speaker)


class Speech:
    def __init__(self, log: Timeline, speaker: str, said: Sentences) -> None:
        self._log, self._speaker, self._said = log, speaker, said
        self._decision = said.decision[said.message]
        self._is_user = speaker != TOOL_ERRORS and not is_agents(speaker)

    @classmethod
    def if_any(
        cls, log: Timeline, speaker: str, messages: Any, decision: Integers, n_threads: int | None
    ) -> Iterator[Speech]:
        if len(messages):
            said = Sentences(messages, decision, n_threads)
            if len(said.words):
                yield cls(log, speaker, said)

    def sightings(self, searched: Flags) -> Iterator[Sightings]:
        said, is_user = self._said, self._is_user
        yield from (lone(event, searched)._replace(clarity=clarity) for event, clarity in self._signals)

        chosen = searched[self._decision]
        one_word = said.sizes == 2
        for sentences, are_wordings in ((chosen & one_word, False), (chosen & ~one_word, is_user)):
            yield Sightings(
                Family.USER_SENTENCE if is_user else Family.SENTENCE,
                self._decision[sentences],
                said.hashes[sentences],
                partial(self._sentence, np.flatnonzero(sentences)),
                clarity=1.15,
                are_wordings=are_wordings,
            )

        sentences = np.flatnonzero(chosen)
        dialogues = self._log.dialogue[self._decision[sentences]]
        fewest = fewest_dialogues(int(searched[self._log.corpus.offsets[:-1]].sum()))
        for n_words in range(1, _LONGEST_PHRASE + 1):
            keys, places, within = said.recurring(sentences, dialogues, n_words, fewest)
            yield Sightings(
                Family.USER_PHRASE if is_user else Family.PHRASE,
                self._decision[within],
                keys,
                partial(self._phrase, places, n_words),
                clarity=1 + 0.05 * (n_words - 1),
                are_wordings=is_user and n_words == _LONGEST_PHRASE,
            )

    def _event(self, description: Phrase, messages: Integers, remark: Remark | None = None) -> Event:
        decisions = self._said.decision[messages]

        def quote(decision: int) -> str:
            return str(self._said.messages[messages[decisions.searchsorted(decision)]].as_py())

        side = Side.USER if self._is_user else Side.BOT
        return Event(
            description, decisions, quote, remark, side, key_words=(remark.wording,) if remark else ()
        )

    def _sentence(self, sentences: Integers, sighting: int) -> Event:
        said, sentence = self._said, sentences[sighting]
        wording = said.text(said.starts[sentence], said.sizes[sentence] - 1)
        messages = said.message[said.hashes == said.hashes[sentence]]
        return self._event(saying(self._speaker, [wording]), messages, Remark(self._speaker, wording))

    def _phrase(self, places: Integers, n_words: int, sighting: int) -> Event:
        said = self._said
        uses, n_named = said.widened(said.uses(places[sighting], n_words), n_words)
        sentences, wording = said.sentence_at(uses), said.text(uses[0], n_named)
        description = saying(self._speaker, [wording])
        _, first, counts = np.unique(said.hashes[sentences], return_index=True, return_counts=True)
        usual = sentences[first[np.lexsort((said.sizes[sentences[first]], -counts))[0]]]
        is_fragment = said.length(uses[0], n_named) < _TELLING_WORDS and n_named < said.sizes[usual] - 1
        if is_fragment:
            description += Phrase(", as in {}", f"“{said.text(said.starts[usual], said.sizes[usual] - 1)}”")
        event = self._event(description, said.message[sentences], Remark(self._speaker, wording))
        return replace(event, is_vague=bool(is_fragment) and len(counts) > 1 and self._are_stock(sentences))

    def _are_stock(self, sentences: Integers) -> bool:
        """Whether nearly all are a few lines of the bot's, each of which is tested by itself."""
        counts = np.sort(np.unique(self._said.hashes[sentences], return_counts=True)[1])
        return not self._is_user and bool(counts[-_FEW_SENTENCES:].sum() >= _MOST_USES * len(sentences))

    @cached_property
    def _signals(self) -> list[tuple[Event, float]]:
        """Each with its clarity. A message's length says less than any of its words."""
        if self._speaker == TOOL_ERRORS:
            return []
        said, subject = self._said, _subject(self._speaker)
        n_words = sum_by(said.message, said.sizes - 1, len(said.decision))
        unit, size = ("characters", 2) if said.are_characters(said.starts).mean() > 0.5 else ("words", 1)
        telling = np.flatnonzero(said.sizes > _TELLING_WORDS * size)
        again = telling[self._log.seen_before(self._decision[telling], said.hashes[telling])]
        repeated = sum_by(said.message[again], said.sizes[again] - 1, len(n_words))
        short, long = np.quantile(n_words[n_words > 0], [_EXTREME_SHARE, 1 - _EXTREME_SHARE]).astype(int)
        repeats = f" repeats {'themselves' if self._speaker == 'user' else 'itself'}"
        found = [(self._event(subject + repeats, np.flatnonzero(2 * repeated > n_words)), 1.3)]
        for words, flags in (
            (f" says a lot at once (over {long:,} {unit})", n_words > long),
            (f" says very little (under {short:,} {unit})", (n_words > 0) & (n_words < short)),
        ):
            event = self._event(subject + words, np.flatnonzero(flags))
            found.append((replace(event, is_vague=self._are_stock(np.flatnonzero(flags[said.message]))), 0.9))
        return found
