"""What tests compare of transcripts that were read."""

import json

import tctl
from tctl.data.chat_features import FEATURES


def actions(source, **options):
    table = tctl.log_table(tctl.read_transcripts(source, **options)).to_dict()
    return [action for action in table["action"] if action]


def calls(source, **options):
    """Each call's tool, result and failure."""
    made = tctl.read_transcripts(source, **options).content.calls.values.to_pylist()
    return [(call["name"], call["result"], call["failed"]) for call in made]


def rows_of(corpus):
    table = tctl.log_table(corpus).to_dict()
    return {name: table.get(name) for name in (*FEATURES, "action")} | {"score": str(corpus.score.tolist())}


def words_of(corpus):
    content = corpus.content
    return {
        "opening": content.opening_text["user"].to_pylist(),
        "agent": content.text["agent"].to_pylist(),
        "user": content.text["user"].to_pylist(),
        "calls": content.calls and content.calls.to_pylist(),
    }


def meaning_of(corpus):
    """All but what dialects change: positions, the spaces around words, and the layout of JSON."""
    words = words_of(corpus)
    words["agent"] = [text.strip() for text in words["agent"]]
    for call in (call for made in words["calls"] for call in made):
        call["arguments"] = json.loads(call["arguments"])
    return rows_of(corpus) | words


def slots(value):
    """Each place in a JSON value, as its holder and its key."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])
