"""Picks the turns that show what a review found, and makes its results of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tctl._util.blocks import Chat
from tctl._util.cells import Phrase, bars
from tctl._util.types import Floats, Integers
from tctl._util.words import plural
from tctl.rewards import RewardModel
from tctl.studies.review.events import Timeline
from tctl.studies.review.excerpts import Excerpts
from tctl.studies.review.forks import ForkKind, Step
from tctl.studies.review.problems import Finding
from tctl.studies.review.results import Conversation, Example, Fork, RecurringProblem
from tctl.studies.review.tools import argument_values, argument_words, call_text

_N_EXAMPLES, _CANDIDATES, _TURNS_BEFORE = 3, 60, 2
# A longer conversation shows its first and last turns, its problems, and the turns with the most blame.
_MOST_TURNS, _OUTER_TURNS, _BLAMED_TURNS = 60, 10, 20


class Showcase:
    def __init__(self, log: Timeline, group: Integers, findings: Sequence[Finding]) -> None:
        self._log, self._corpus, self._group, self._findings = log, log.corpus, group, findings
        self._excerpts = Excerpts(log.corpus)
        self._n_problems = np.sum([finding.dialogues for finding in findings], axis=0)

    def problem(self, finding: Finding) -> RecurringProblem:
        return RecurringProblem(
            description=str(finding.event.description),
            effect=finding.effect,
            effect_interval=finding.interval,
            share=finding.share,
            by_facts=finding.by_facts,
            examples=self._examples(finding),
            dialogues=finding.dialogues,
            phrase=finding.event.description,
        )

    def _examples(self, finding: Finding) -> tuple[Example, ...]:
        """From dialogues that scored low and had little else wrong, and as varied as they allow."""
        event, score = finding.event, self._corpus.score
        mean, onsets = np.nanmean(score), self._log.firsts(event.decisions)
        dialogues = self._log.dialogue[onsets]
        scored_low = np.nan_to_num(np.sign(score[dialogues] - mean))
        order = np.lexsort((np.nan_to_num(score[dialogues]), self._n_problems[dialogues], scored_low))
        quote = event.quote or self._excerpts.gist
        waiting = {int(onset): quote(int(onset)) for onset in onsets[order[:_CANDIDATES]]}
        texts, groups, examples = set(), set(), list[Example]()

        def likeness(onset: int) -> tuple[bool, int]:
            dialogue = self._log.dialogue[onset]
            repeats = (waiting[onset] in texts) + (self._group[dialogue] in groups)
            return bool(score[dialogue] >= mean), repeats

        while waiting and len(examples) < _N_EXAMPLES:
            onset = min(waiting, key=likeness)
            text = waiting.pop(onset)
            texts.add(text)
            groups.add(self._group[self._log.dialogue[onset]])
            examples.append(self._example(onset, text, event.key_words, event.description, after=0))
        return tuple(examples)

    def fork(self, kind: ForkKind) -> Fork:
        parting = min(
            kind.partings,
            key=lambda each: (kind.argument not in each.arguments, each.distance, len(each.arguments)),
        )
        own, theirs = parting.steps
        failing, passing = (
            self._example(
                decision,
                self._step_text(decision, step),
                _differing(step, other, kind.argument),
                Phrase(mark),
                after=1,
                noun=noun,
            )
            for decision, step, other, mark, noun in (
                (parting.failing, own, theirs, "It parts here", "Failing run"),
                (parting.passing, theirs, own, "What a passing run does", "Passing run"),
            )
        )
        return Fork(
            description=str(kind.description),
            n_runs=len(kind.partings),
            n_tasks=len({parting.task for parting in kind.partings}),
            among_failing=kind.among_failing,
            among_passing=kind.among_passing,
            failing=failing,
            passing=passing,
            phrase=kind.description,
        )

    def _step_text(self, decision: int, step: Step | None) -> str:
        """A decision may have several calls, of which only one is the step."""
        calls = self._corpus.content.calls
        for call in [] if calls is None else calls[decision].as_py() or []:
            if (call["name"], frozenset(argument_values(call["arguments"]))) == step:
                return call_text(call["name"], call["arguments"])
        return self._excerpts.gist(decision)

    def _example(
        self,
        decision: int,
        text: str,
        key_words: tuple[str, ...],
        mark: Phrase,
        *,
        after: int,
        noun: str = "Dialogue",
    ) -> Example:
        excerpts, dialogue = self._excerpts, int(self._log.dialogue[decision])
        name, score, turn = self._id(dialogue), float(self._corpus.score[dialogue]), excerpts.turn(decision)
        place = "message" if self._corpus.layout.is_transcripts else "turn"
        title = Phrase(f"{noun} {{}} ({_rating(score)}), {place} {turn}", name)
        chat = Chat(
            title, excerpts.exchanges(excerpts.around(decision, _TURNS_BEFORE, after), {decision: [mark]})
        )
        return Example(dialogue=name, turn=turn, text=text, score=score, chat=chat, key_words=key_words)

    def conversations(
        self, chosen: list[int], model: RewardModel, predicted: Floats
    ) -> tuple[Conversation, ...]:
        if not chosen:
            return ()
        picked = self._corpus.take(chosen)
        rewards = model.rewards(picked)
        span = rewards.min(), rewards.max()
        return tuple(
            self._conversation(dialogue, credit, span, float(predicted[dialogue]))
            for dialogue, credit in zip(chosen, np.split(rewards, picked.offsets[1:-1]), strict=True)
        )

    def _conversation(
        self, dialogue: int, credit: Floats, span: Sequence[float], predicted: float
    ) -> Conversation:
        start, stop = self._corpus.offsets[dialogue : dialogue + 2].tolist()
        marks, places = defaultdict(list), []
        for place, finding in enumerate(self._findings):
            if finding.dialogues[dialogue]:
                places.append(place)
                onset = finding.event.decisions[finding.event.decisions.searchsorted(start)]
                marks[int(onset)].append(f"{place + 1}. " + finding.event.description)
        shown = np.arange(start, stop)
        if len(shown) > _MOST_TURNS:
            blamed = start + np.argsort(credit, kind="stable")[:_BLAMED_TURNS]
            shown = np.unique([*shown[:_OUTER_TURNS], *marks, *blamed, *shown[-_OUTER_TURNS:]])
        drawn = dict(zip(shown.tolist(), bars(credit[shown - start].tolist(), span=span), strict=True))
        name, score = self._id(dialogue), float(self._corpus.score[dialogue])
        title = Phrase(f"Dialogue {{}} ({_rating(score)}), {plural(stop - start, 'turn')}", name)
        return Conversation(
            dialogue=name,
            score=score,
            predicted=predicted,
            n_turns=stop - start,
            problems=tuple(places),
            chat=Chat(title, self._excerpts.exchanges(shown, marks, drawn)),
        )

    def _id(self, dialogue: int) -> str:
        return self._corpus.ids_of(np.array([dialogue]))[0]


def _differing(step: Step | None, other: Step | None, argument: str | None) -> tuple[str, ...]:
    """The words that show how a call's argument differs from another call's."""
    values = (step[1] if step else frozenset()) - (other[1] if other else frozenset())
    return tuple(words for pair in sorted(values) if pair[0] == argument for words in argument_words(*pair))


def _rating(score: float) -> str:
    return "not rated" if np.isnan(score) else f"scored {score:.4g}"
