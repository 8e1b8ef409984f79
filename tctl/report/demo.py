"""The page of `tctl demo`: the fit report of its calls, and what only a simulator can tell."""

from dataclasses import replace

from tctl._table import Table
from tctl.corpus import Corpus
from tctl.report.advice import advice_blocks
from tctl.report.cells import Phrase, bars
from tctl.report.fit import fit_report
from tctl.report.page import Fold, Page, Section
from tctl.studies.advice_results import Advice
from tctl.studies.compare import Comparison


def demo_report(
    calls: Corpus,
    comparison: Comparison,
    rankings: Table,
    truth: Table,
    policy: Table,
    story: str,
    advice: Advice,
) -> Page:
    page = fit_report(calls, comparison=comparison, name="simulated restaurant calls")
    ranked_by, *settings = rankings.columns
    span = [value for setting in settings for value in rankings[setting]]
    correlations = {name.capitalize(): bars(rankings[name], muted=0, span=span) for name in settings}
    scores = {
        "Policy": truth["policy"],
        "True score": bars(truth["true score"]),
        "Share of the gap closed": truth["share of gap closed"],
    }
    choices = {
        name.capitalize(): [Phrase("{}", cell) if isinstance(cell, str) else cell for cell in column]
        for name, column in policy.to_dict().items()
    }
    hidden = Section(
        "When the final state hides the slots",
        [
            "The bot asked callers for food, area and price, acting at random. If a call's final state does "
            "not say which slots were filled, reward shaping sees only its length. This is each reward's "
            "Spearman correlation with the scores of fresh calls.",
            Table({"Ranked by": rankings[ranked_by], **correlations}),
            "The simulator knows what each policy really scores. These were learnt with the slots hidden, "
            "and the gap runs from the logged policy to the best one found.",
            Table(scores),
            Fold(f"TCTL's policy in the {len(policy)} commonest states", [Table(choices)]),
        ],
    )
    advised = Section("Advice for a faulty bot", [story, advice.verdict, *advice_blocks(advice)])
    return replace(page, sections=[*page.sections, hidden, advised])
