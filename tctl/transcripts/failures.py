"""Whether a tool's result says that the call failed. The first of these that says anything settles it:

1. the format's own flag, such as `is_error`, Vercel's `output-error` or a span's error status;
2. the top level of a result that is a JSON object: `error`, `success`, `ok`, `status` or an exit code;
3. how its text starts, also inside a wrapper such as {"output": ...}. "Error rate: 0.0%" is no failure.
"""

import re
from typing import Any, TypedDict

import msgspec

from tctl.transcripts.values import Object, is_set, parsed, word

#: A result that holds none of these, in any letter case, reports no failure. Each has four characters.
STEMS = ("erro", "xcep", "fail", "aceb", "exit", "fata", "succ", '"ok"', '"ok\\', "urnc", "rn_c")
#: In a result that is not JSON, the stem is within so many bytes of the start.
WORDING_BYTES = 320
#: The keys by which a message, a part or a result's own JSON gives a verdict.
FLAGS = ("is_error", "isError", "error", "status", "success", "ok")

_NOTHING = r"""['"]?[:=] ?(?:none|null|false|0\b|''|"")"""
_MEASURE = r"(?: \w+){1,2} ?[:=] ?(?:0(?:\.0+)?(?![\w.])|[0-9.]+ ?%)"
_TOPIC = (
    r"[ _-](?:rates?|ratio|counts?|budgets?|margins?|bars?|logs?|reports?|summary|statistics|analysis|"
    r"correction|free|list|codes|handling (?:in|is|and|for|with|guide))\b"
)
_WORDINGS = re.compile(
    rf"""\W{{0,8}}(?:(?i:
        (?:(?:an|an\ unexpected|tool|mcp|http|api|internal|internal\ server|fatal)\ )?(?:error|exception)\b
            (?!(?-x:{_NOTHING}|{_MEASURE}|{_TOPIC}))
        | (?:(?:command|request|tool|tool\ call|(?:tool\ )?execution)\ )?failed\b
            (?!(?-x:{_NOTHING}|{_MEASURE}))
        | traceback\ \( | fatal: | tool_use_error> | returncode>-?[1-9]
        | (?:exit\ (?:code|status):?|(?:process|command)\ exited\ with\ (?:code|status))\ -?[1-9]
    ) | [\w.]{{1,60}}(?:Error|Exception)[:(])""",
    re.VERBOSE,
)
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_WRAPPERS = {"result", "output", "content", "text", "response", "value", "message", "outcome"}
_MOST_WRAPPERS, _SHORT = 5, 200
_KEYS = dict.fromkeys((*FLAGS, *_EXIT_CODES, *_WRAPPERS, "metadata", "type"), Any)
_Telling = TypedDict("_Telling", _KEYS, total=False)  # type: ignore[misc]
# It skips the rest of a result, which may be megabytes, without making objects of it.
_TELLING_PARTS = msgspec.json.Decoder(_Telling | list[_Telling])


def verdict(holder: Object) -> bool | None:
    """Whether an object's own flags say failure. None if they say nothing.

    A status of success says nothing, since frameworks set it for any tool that returns.
    """
    if holder.keys().isdisjoint(FLAGS):
        return None
    errors = [holder.get(key) for key in ("is_error", "isError", "error")]
    successes = [holder.get(key) for key in ("success", "ok")]
    if any(map(is_set, errors)) or word(holder.get("status")) == "error":
        return True
    if any(flag is False for flag in successes):
        return True
    return False if any(flag is False for flag in errors) or any(flag is True for flag in successes) else None


def _has_stem(text: str) -> bool:
    return any(map(text.lower().__contains__, STEMS))


def _json_reports_failure(text: str, depth: int) -> bool:
    try:
        held = _TELLING_PARTS.decode(text)
    except ValueError, RecursionError:
        held = parsed(text)
    if isinstance(held, str):
        return _WORDINGS.match(held) is not None
    return bool(held) and reports_failure(held, depth)


def reports_failure(result: Any, depth: int = 0) -> bool:
    """Whether a result, as text or as JSON, is worded as a failure."""
    if isinstance(result, str):
        if result.lstrip()[:1] in ("{", "[", '"'):
            # Most results fail both tests, so the quicker goes first.
            if len(result) < _SHORT:
                return _has_stem(result) and _json_reports_failure(result, depth)
            return _json_reports_failure(result, depth) and _has_stem(result)
        return _WORDINGS.match(result) is not None
    if depth == _MOST_WRAPPERS:
        return False
    if isinstance(result, list):
        # The rows that a search found are data, whatever they say. Blocks of text are the result itself.
        texts = [item for item in result if isinstance(item, dict) and item.get("type") == "text"]
        return any(reports_failure(item.get("text"), depth + 1) for item in texts) or (
            len(result) == 1 and isinstance(result[0], str) and reports_failure(result[0], depth + 1)
        )
    if not isinstance(result, dict):
        return False
    if (flag := verdict(result)) is not None:
        return flag
    for holder in (result, result.get("metadata")):
        if isinstance(holder, dict) and not holder.keys().isdisjoint(_EXIT_CODES):
            for code in map(holder.get, _EXIT_CODES):
                if type(code) is int:
                    return code != 0
    for key in result.keys() & _WRAPPERS:  # noqa: SIM110 (a live agent would wait for the generator)
        if reports_failure(result[key], depth + 1):
            return True
    return False
