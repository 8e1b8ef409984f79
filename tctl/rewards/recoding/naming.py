"""Names for clusters of messages. They go into the model file, so they quote only what many people said."""

import numpy as np

from tctl._util.types import Flags, Integers
from tctl.data.labels import Labels

#: A phrase, or a hashed term, must occur in this many groups of dialogues.
FEWEST_GROUPS = 10
_LONGEST_SOUGHT, _MOST_WORDS = 3, 8
# A name gets further phrases until it has this many words, while they fit this well beside its first.
_ENOUGH_WORDS, _MOST_PHRASES, _NEARLY_AS_APT = 5, 3, 0.5


def common_phrases(messages: object, cluster: Integers, group: Integers, n_clusters: int) -> tuple[str, ...]:
    """For each cluster, the phrases that most of its messages hold and few others do, or ""."""
    phrases = _Phrases(messages, group)
    names = [phrases.name(cluster == k) for k in range(n_clusters)]
    labels, codes = Labels.of("name", names, "merge")
    return tuple(labels.decode(codes))


class _Phrases:
    """Each short phrase's first use in each message. Uses are sorted by phrase, and then by group."""

    def __init__(self, messages: object, group: Integers) -> None:
        from tctl.data.sentences import Sentences

        self._said = said = Sentences(messages, np.arange(len(group)), 1)
        sentences, found = np.arange(len(said.sizes)), []
        for n_words in range(1, _LONGEST_SOUGHT + 1):
            listed = said.recurring(sentences, said.message, n_words, FEWEST_GROUPS)
            found.append((*listed, np.full(len(listed[0]), n_words)))
        key, place, sentence, length = map(np.concatenate, zip(*found, strict=True))
        message = said.message[sentence]

        phrase = np.unique(key, return_inverse=True)[1]
        common = np.flatnonzero(np.bincount(phrase)[phrase] >= FEWEST_GROUPS)
        by_group = group.argsort(kind="stable").argsort()
        uses = common[
            np.unique(phrase[common] * len(group) + by_group[message[common]], return_index=True)[1]
        ]
        _, first, self._phrase = np.unique(phrase[uses], return_index=True, return_inverse=True)
        self._place, self._message, self._length = place[uses], message[uses], length[uses[first]]
        self._group, self._n_uses = group[self._message], np.bincount(self._phrase)

    def name(self, is_member: Flags) -> str:
        inside = np.flatnonzero(is_member[self._message])
        phrase, n_phrases = self._phrase[inside], len(self._n_uses)
        # One use per group, so that nobody can make a phrase common by repeating it.
        once = inside[(np.diff(phrase, prepend=-1) != 0) | (np.diff(self._group[inside], prepend=-1) != 0)]
        is_common = np.bincount(self._phrase[once], minlength=n_phrases) >= FEWEST_GROUPS
        aptness = is_common * np.bincount(phrase, minlength=n_phrases) / (is_member.sum() + self._n_uses)
        # A longer phrase says more, even if it fits a little less well.
        aptness *= np.sqrt(self._length)

        parts: list[str] = []
        used: list[int] = []
        length = 0.0
        for best in np.argsort(-aptness, kind="stable")[:50]:
            if aptness[best] <= _NEARLY_AS_APT * aptness.max():
                break
            places = self._place[once[self._phrase[once] == best]]
            wider, n_words = self._said.widened(places, int(self._length[best]), _MOST_WORDS)
            place, n_words = (
                (wider[0], n_words) if len(wider) >= FEWEST_GROUPS else (places[0], self._length[best])
            )
            words = self._said.words[place : place + n_words].tolist()
            # Commas part the labels of a command's option. A lone letter is mostly the end of "it's".
            text = " ".join(self._said.text(place, n_words).lower().replace(",", " ").split())
            if set(words).isdisjoint(used) and len(text.encode()) > 1:
                parts.append(text)
                used += words
                length += self._said.length(place, n_words)
            if length >= _ENOUGH_WORDS or len(parts) == _MOST_PHRASES:
                break
        return " / ".join(parts)
