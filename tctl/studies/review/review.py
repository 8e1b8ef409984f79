"""What goes wrong in a log, and which conversations to read."""

import numpy as np

from tctl._util.words import digits_for
from tctl.data.corpus import Corpus, require_corpus
from tctl.data.scores.checks import checked_scores
from tctl.data.scores.ratings import Ratings
from tctl.errors import tell, whole_number
from tctl.studies.resampling.folds import groups_by_name
from tctl.studies.review.candidates import FEWEST_GROUPS
from tctl.studies.review.events import Timeline
from tctl.studies.review.facts import fact_scores
from tctl.studies.review.forks import MOST_FORKS, find_forks
from tctl.studies.review.problems import find_problems
from tctl.studies.review.reading import fitted_reward, worth_reading
from tctl.studies.review.results import Review
from tctl.studies.review.showcase import Showcase


def review(
    corpus: Corpus,
    *,
    clip_outliers: bool | None = None,
    seed: int = 0,
    warn: bool = True,
    n_threads: int | None = None,
) -> Review:
    """Find the few recurring problems that go with low scores, and the conversations worth reading.

    A problem is a repeat, a phrase, a tool's failure, an argument, an action or a label. It is an
    association, not a proven cause. If nothing goes with the scores, at most 5% of logs get any reported.
    A few hundred ratings show only large problems, and an effect that only just passed is likely overstated.

    An event is tested if it is in 5 dialogues, 3 groups and 0.1% of the rated ones. Users' rare remarks with
    like effects are joined, whatever they mean. A large log is searched in a sample of 20,000 rated
    dialogues, or down to 1,000 very long ones, and its problems are then measured on all of it. For `forks`,
    give each run's task as `group`. The result quotes your users.

    Args:
        corpus: the log. Its hidden facts and completion flags help when under 5,000 dialogues are rated.
        clip_outliers: True clips the scores that lie far outside the rest, and False takes -99 as real.
        seed: for the folds, and the sample that a large log is searched in.
        warn: whether to raise the notes as warnings.
        n_threads: None uses every core.

    Returns:
        The `problems`, worst first, the `conversations` to read, and for repeated tasks the `forks`.

    Example:
        >>> import tctl
        >>> def chat(reply, score):
        ...     asked = {"role": "user", "content": "Where is my parcel?"}
        ...     return {"messages": [asked, {"role": "assistant", "content": reply}], "score": score}
        >>> log = [chat("It comes on Monday.", 4 + i % 2) for i in range(60)]
        >>> log += [chat("Please ask the shop.", 1 + i % 3) for i in range(20)]
        >>> worst = tctl.review(tctl.read_transcripts(log)).problems[0]
        >>> worst.description, worst.share
        ('The bot says “Please ask the shop”', 0.25)
    """
    require_corpus(corpus)
    seed = whole_number("seed", seed, least=0)
    score, _, notes = checked_scores(corpus, clip_outliers)
    corpus = corpus if score is corpus.score else corpus.with_scores(score)
    log, group = Timeline(corpus), groups_by_name(corpus)

    facts = fact_scores(corpus, seed)
    findings, n_tested = find_problems(log, group, facts, seed, n_threads)
    forks = find_forks(corpus, group, seed)
    model = fitted_reward(corpus, seed, n_threads)
    predicted = model.predict(corpus)
    chosen = worth_reading(corpus, predicted, group, findings)

    showcase = Showcase(log, group, findings)
    notes += _limits(corpus, int(group.max()) + 1)
    tell(notes, warn)
    return Review(
        problems=tuple(map(showcase.problem, findings)),
        conversations=showcase.conversations(chosen, model, predicted),
        forks=tuple(map(showcase.fork, forks.commonest_first[:MOST_FORKS])),
        n_dialogues=len(corpus),
        n_rated=corpus.n_scored,
        n_tested=n_tested,
        n_tasks=forks.n_tasks,
        n_failing=forks.n_failing,
        facts=tuple(facts.names) if facts else (),
        notes=tuple(notes),
        score_digits=digits_for([np.nanmin(corpus.score), np.nanmax(corpus.score)]),
        ids_are_positions=corpus.layout.is_transcripts and corpus.layout.dialogue is None,
    )


def _limits(corpus: Corpus, n_groups: int) -> list[str]:
    notes = []
    if n_groups < min(len(corpus), 2 * FEWEST_GROUPS):
        notes.append(
            f"The log has too few groups ({n_groups}) to tell a problem from a group's own ways. If its "
            "dialogues are independent, read it with group=None (--group '')."
        )
    if endings := Ratings.of(corpus, clip_outliers=False).unrated_endings:
        notes.append(
            f"Dialogues in which {endings} are almost never rated, so the ratings cannot show what goes "
            "wrong in them. Read some."
        )
    return notes
