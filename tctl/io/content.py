"""Gives each decision the text and numbers that its reward may depend on.

A row's cells were known before its action, as its state was. So they answer the decision before, and a
dialogue's first row gives its opening. Only the roles in `Request.own_row` stay with their row's action.
"""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from tctl._util.types import Flags
from tctl.data.content import Content, is_agents
from tctl.io.merge import MergedLog
from tctl.io.roles import kind_of, of_kind


def take_content(
    log: MergedLog, decides: Flags, continued: Flags, kept: Flags, action_before: bool
) -> Content:
    """The content of the dialogues that are `kept`. Its columns are taken out of `log`."""
    per_decision, opening = _online(log, decides, continued, kept, action_before)
    facts, left_out = {}, {}
    for role in [role for role in log.per_dialogue if kind_of(role) in ("hidden", "keep")]:
        values = log.per_dialogue.pop(role)
        if role in log.names:
            labels = log.names[role].cast(pa.large_string()).take(pa.array(values, mask=values < 0))
            facts[role] = labels.filter(kept)
            left_out[role] = Counter(labels.filter(~kept).drop_null().to_pylist())
        else:
            facts[role] = values[kept]
    return Content(
        text=of_kind("text", per_decision),
        numbers=of_kind("numbers", per_decision),
        opening_text=of_kind("text", opening),
        opening_numbers=of_kind("numbers", opening),
        hidden=of_kind("hidden", facts),
        keep=of_kind("keep", facts),
        left_out=of_kind("keep", left_out),
    )


def _online(
    log: MergedLog, decides: Flags, continued: Flags, kept: Flags, action_before: bool
) -> tuple[dict[str, Any], ...]:
    """By role, a value per decision and one per opening."""
    roles = [*log.texts, *(role for role in log.request.roles if kind_of(role) == "numbers")]
    if not roles:
        return {}, {}
    own, first = np.flatnonzero(decides), log.starts[:-1][kept]
    following = np.where(continued[own], own + 1, -1)
    text_row = log.per_row.pop("text_row", None)

    def pick(column: Any, rows: Any) -> Any:
        """Row -1 has no value."""
        if isinstance(column, np.ndarray):
            return np.where(rows < 0, np.nan, column[rows])
        assert text_row is not None
        return column.take(pa.array(text_row[rows], mask=rows < 0))

    per_decision, opening = {}, {}
    for role in roles:
        column = log.texts.pop(role) if role in log.texts else log.per_row.pop(role)
        stays = role in log.request.own_row
        per_decision[role] = pick(column, own if stays and not action_before else following)
        if kind_of(role) == "text" and is_agents(role):
            per_decision[role] = per_decision[role].fill_null("")
        else:
            opening[role] = pick(column, np.full_like(first, -1) if stays else first)
    return per_decision, opening
