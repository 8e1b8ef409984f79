"""`scores=`: a second table with the dialogues' outcomes, which `merge` joins to a log by id."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from tctl.data.labels import column_names
from tctl.errors import InputError
from tctl.io import cells
from tctl.io.columns import (
    BadRowError,
    Batch,
    Loader,
    MissingColumnError,
    Place,
    Request,
    Source,
    joined_id,
    list_columns,
)
from tctl.io.encode import EncodedBatch, encode
from tctl.io.header import header_of
from tctl.io.roles import PER_ROW, kind_of
from tctl.io.sources import name_of, open_sources


@dataclass(frozen=True)
class Survey:
    name: str
    #: The columns that make a dialogue's id.
    ids: tuple[str, ...]
    #: By role, the columns that it has.
    columns: Mapping[str, str]
    #: The column of scores that was asked for, which the log may have instead.
    score: str | None
    batches: list[tuple[EncodedBatch, Place]]


def load_survey(
    scores: Any,
    scores_id: str | Sequence[str] | None,
    dialogue: Sequence[str],
    roles: Mapping[str, str],
    missing: tuple[float | str, ...],
    encoding: str,
) -> Survey | None:
    """Those of the `roles` that belong to a whole dialogue, as far as the table has their columns."""
    if scores is None and scores_id is not None:
        raise InputError("scores_id= (--scores-id) names a column of a table that scores= (--scores) gives.")
    if scores is None or isinstance(scores, Survey):
        return scores
    ids = column_names("scores_id", scores_id or dialogue)
    outcomes = {role: name for role, name in roles.items() if kind_of(role) not in PER_ROW}
    # It has no actions. The ids stand in for them, in the checks for titles and repeated headers.
    request = Request(ids[0], (), ids, outcomes, missing, "keep", elsewhere=frozenset(outcomes.values()))
    joined = replace(request, dialogue=",".join(ids))
    name = name_of(scores, "the table of scores")
    try:
        with closing(open_sources(scores, request, encoding, set())) as sources:
            batches = list(encode(_with_one_id(sources, ids), joined, 1))
    except MissingColumnError as error:
        in_both = ", or with dialogue= (--dialogue) if the log calls it the same" * (scores_id is None)
        raise error.with_remedy(
            f"Name the one with the dialogues' ids with scores_id= (--scores-id){in_both}."
        ) from None
    if not batches:
        raise InputError(f"{name} has no rows. It needs one per scored dialogue, under the header.")
    found = set().union(*(batch.per_run for batch, _ in batches))
    if found == {"dialogue"}:
        raise no_score(name, outcomes.get("score"), header_of(scores, encoding))
    return Survey(
        name,
        ids,
        {role: column for role, column in outcomes.items() if role in found},
        roles.get("score"),
        batches,
    )


def no_score(table: str, column: str | None, header: Sequence[str] = ()) -> InputError:
    problem = "none of the columns that are read" if column is None else f"no column {column!r}"
    columns = f" {list_columns(header)}" if header else ""
    return InputError(f"{table} has {problem}. Name the one with the scores with score= (--score).{columns}")


def _with_one_id(sources: Iterator[Source], ids: Sequence[str]) -> Iterator[Source]:
    """Several columns make an id as several fields of a transcript do."""

    def load_joined(load: Loader) -> Batch:
        batch, parts = load(), []
        for name in ids:
            try:
                parts.append(cells.ids(cells.comparable(batch[name]), ()).to_pylist())
            except BadRowError as error:
                raise BadRowError(error.index, error.problem, name) from None
        return batch | {",".join(ids): pa.array(joined_id(parts), pa.string())}

    for source in sources:
        loaders = (partial(load_joined, load) for load in source.loaders) if len(ids) > 1 else source.loaders
        yield replace(source, loaders=loaders)
