"""Events in a log's columns: actions, labels and numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from pyarrow import compute

from tctl._util.cells import Phrase
from tctl._util.types import Flags, Floats, Integers
from tctl.data.chat_features import FEATURES
from tctl.data.corpus import Corpus
from tctl.data.labels import Labels, action_text, as_actions
from tctl.studies.review.events import Event, Family, Side, Sightings, Timeline, lone

_EXTREME_SHARE = 0.1
# A column of more numbers than this is a measurement, and has high and low values instead of labels.
_MOST_LEVELS = 12
# Something is missed only if this share of the dialogues have it.
_USUAL_SHARE = 0.5


def action_names(corpus: Corpus) -> list[str]:
    return list(map(action_text, as_actions(corpus.actions.decode(np.arange(len(corpus.actions))))))


def own_features(corpus: Corpus) -> tuple[str, ...]:
    """The state columns, unless they are the default ones, which only sum up the messages and calls."""
    defaults = FEATURES if corpus.layout.has_default_features else ()
    return tuple(name for name in corpus.features if name not in defaults)


class StepsTaken:
    def __init__(self, log: Timeline) -> None:
        self._log, self._corpus = log, log.corpus
        self._actions = action_names(log.corpus)

    def sightings(self, searched: Flags) -> Iterator[Sightings]:
        corpus, content = self._corpus, self._corpus.content
        for name, values in content.numbers.items():
            yield from (lone(event, searched) for event in _extremes(name, values))
        yield from self._of_actions(searched)
        for name in own_features(corpus):
            yield from self._of_labels(*corpus.states.column(name), searched)

    def _of_actions(self, searched: Flags) -> Iterator[Sightings]:
        corpus, names = self._corpus, self._actions
        action = corpus.transitions.action.astype(np.int64)
        # Calls are events of their own, and "the bot replies" says nothing.
        named = np.ones(corpus.n_decisions, np.bool_)
        if corpus.content.calls is not None:
            named = compute.list_value_length(corpus.content.calls).fill_null(0).to_numpy() == 0
        taken = action[corpus.steps]
        if not named.any() or (corpus.content.text and np.ptp(taken[named]) == 0):
            return
        again = named & (taken == np.roll(taken, 1)) & (corpus.positions > 0)
        yield lone(
            Event(Phrase("The bot takes the same action twice in a row"), np.flatnonzero(again)), searched
        )
        for words, counted in (
            ("The bot takes the action {}", named),
            ("The bot takes the action {} twice in a row", again),
            ("The dialogue ends after the action {}", named & (corpus.steps >= corpus.transitions.n_inner)),
        ):
            yield self._coded(
                Family.STEP, action, counted, searched, lambda a, w=words: Phrase(w, names[a]), Side.BOT
            )
        decisions, words = np.flatnonzero(named), "The bot never takes the action {}"
        yield from endings_without(self._log, words, names, decisions, taken[named], searched)

    def _of_labels(self, labels: Labels, of_state: Integers, searched: Flags) -> Iterator[Sightings]:
        corpus, moves, name = self._corpus, self._corpus.transitions, labels.name
        before, after = of_state[moves.state].astype(np.int64), of_state[moves.next_state].astype(np.int64)
        if (values := _measurements(labels)) is not None:
            yield from (lone(event, searched) for event in _extremes(name, values[after][corpus.steps]))
            return
        for words, code, counted in (
            ("The dialogue starts with {} = {}", before, corpus.positions == 0),
            ("The state changes to {} = {}", after, (before != after)[corpus.steps]),
            ("The dialogue ends with {} = {}", after, corpus.steps >= moves.n_inner),
        ):
            yield self._coded(
                Family.STEP, code, counted, searched, lambda i, w=words: Phrase(w, name, labels.spellings[i])
            )

        def in_state(key: int) -> Phrase:
            label, action = divmod(key, len(self._actions))
            words = "The bot takes the action {} when {} = {}"
            return Phrase(words, self._actions[action], name, labels.spellings[label])

        if len(self._actions) > 1:
            pair = before * len(self._actions) + moves.action
            yield self._coded(Family.DETAIL, pair, np.ones_like(searched), searched, in_state)._replace(
                clarity=1.1
            )

    def _coded(
        self,
        family: Family,
        code: Integers,
        counted: Flags,
        searched: Flags,
        describe: Callable[..., Phrase],
        side: Side | None = None,
    ) -> Sightings:
        """An event for each `code` of a transition, at the decisions that are `counted`."""
        steps, decisions = self._corpus.steps, np.flatnonzero(counted & searched)
        keys = code[steps[decisions]]

        def event(i: int) -> Event:
            return Event(
                describe(int(keys[i])), np.flatnonzero(counted & (code == keys[i])[steps]), side=side
            )

        return Sightings(family, decisions, keys, event, clarity=1.2)


def endings_without(
    log: Timeline, words: str, names: Sequence[str], decisions: Integers, codes: Integers, searched: Flags
) -> Iterator[Sightings]:
    """A dialogue's ending is an event if it came without something usual. A cut-off one may have it yet."""
    corpus = log.corpus
    for code in np.flatnonzero(np.bincount(codes) >= _USUAL_SHARE * len(corpus)).tolist():
        lacks = ~corpus.truncated
        lacks[log.dialogue[decisions[codes == code]]] = False
        if lacks.mean() <= 1 - _USUAL_SHARE:
            event = Event(Phrase(words, names[code]), corpus.offsets[1:][lacks] - 1)
            yield lone(event, searched)._replace(family=Family.STEP, clarity=1.2)


def _measurements(labels: Labels) -> Floats | None:
    with suppress(ValueError):
        if len(labels) > _MOST_LEVELS:
            return np.array([float(label or "nan") for label in labels.spellings])
    return None


def _extremes(name: str, values: Floats) -> Iterator[Event]:
    known = values[np.isfinite(values)]
    if not len(known):
        return
    low, high = np.quantile(known, [_EXTREME_SHARE, 1 - _EXTREME_SHARE], method="nearest")
    # A flag that is often set has nothing beyond its quantile.
    below = values < low if low > known.min() or low == high else values <= low
    above = values > high if high < known.max() or low == high else values >= high
    for side, flags, pick in (("low ({:g} or less)", below, np.max), ("high ({:g} or more)", above, np.min)):
        if flags.any():
            description = Phrase("The value of {} is " + side.format(pick(values[flags])), name)
            yield Event(description, np.flatnonzero(flags), lambda at: f"{name} = {values[at]:g}")
