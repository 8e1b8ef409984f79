"""The kernels and the short way through plain messages, against the dialects."""

import copy
import json
import math
import random
import warnings

import pytest

import tctl
from tctl.transcripts import conversations as opener
from tctl.transcripts import reader
from tctl.transcripts.scanned import scanned
from tests.inputs import dialects
from tests.inputs.chats import call, conversations, reply, result, user
from tests.transcripts.reading import slots, words_of
from tests.transcripts.test_failures import FAILURES, SUCCESSES

ROUNDS = 300
TEXTS = ["", " ", "é\u2028😀", "\\", "\0", "\ud83d", "<tool_response>a</tool_response>", "<think>a</think> b"]
TEXTS += ['{"name": "f", "arguments": {}}', "<tool_call>f</tool_call>", "[TOOL_CALLS]", "reply", "a+b", " f"]
TEXTS += ["user", "assistant", "tool", "system", "Tool", "call_0", "call_1", '{"\\u0065rror": 1}']
TEXTS += ["[f(a=1)]", "Action: f\nAction Input: 1", "Observation: 3", '[{"type": "text", "text": "a"}]']
TEXTS += ["\u3000", "\xa0<tool_response>a", "\u2003Error", "\x01", "✿FUNCTION✿: f", "```json\n[f(a=1)]```"]
VALUES = [None, True, False, 0, 1.5, [], {}, [{}], user(), reply(), result(), call("f", "g"), *TEXTS]
KEYS = ["error", "is_error", "status", "name", "content", "role", "tool_calls", "toolCalls", "function_call"]
KEYS += ["id", "toolCallId", "type", "index", "custom", "parts", "audio", "act", "messages", "score", "é"]
BYTES = [b"", b"\n", b"\0", b"\xff", b"\xc3", b"\\", b'"', b"[" * 99, b"9" * 99, b"}", b"]", b",", b":", b"-"]
BYTES += [
    b"\\ud800",
    b"\\udc00",
    b"\\u00e9",
    b"\\x",
    b"\t",
    b"1e999",
    b"NaN",
    b"null",
    b"01",
    b"\xed\xa0\x80",
]
BYTES += [
    b'"role": null,',
    b'"content": null,',
    b'"content": "a",',
    b'"tool_calls": null,',
    b'"error": true,',
]
BYTES += [b'"role": "user",', b'"tool_call_id": null,', b'"messages": [],', b'"function": {},', b'"id": "a",']


@pytest.fixture
def agree(tmp_path, monkeypatch):
    """Asserts that every way reads a file alike, and tells whether the kernel took it."""
    scan, taken = opener.scanned, []

    def noting(*arguments):
        taken.append(scan(*arguments))
        return taken[-1]

    def outcome(path, format):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tctl.TctlWarning)
            try:
                corpus = tctl.read_transcripts(path, format=format)
            except tctl.InputError:
                return None
        return str(tctl.log_table(corpus).to_dict()), words_of(corpus), corpus.turns.tolist()

    def check(name, text):
        taken.clear()
        (path := tmp_path / name).write_bytes(text)
        monkeypatch.setattr(opener, "scanned", noting)
        quick = outcome(path, "auto")
        monkeypatch.setattr(opener, "scanned", lambda *arguments: None)
        monkeypatch.setattr(reader, "_FEWEST_TO_SCAN", 0)
        assert outcome(path, "auto") == quick, text
        monkeypatch.setattr(reader, "_FEWEST_TO_SCAN", math.inf)
        assert outcome(path, "auto") == quick, text
        with monkeypatch.context() as patch:
            patch.setattr("tctl.transcripts.dialects.plain_message", lambda *arguments: None)
            assert outcome(path, "auto") == quick, text
        return bool(taken) and all(one and not one.declined for one in taken)

    return check


def saved(runs, name, **options):
    text = (
        json.dumps(runs, **options)
        if name == "a.json"
        else "\n".join(json.dumps(run, **options) for run in runs)
    )
    return text.encode(errors="surrogatepass")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_the_kernel_takes_an_ordinary_log(agree, name):
    runs = conversations(200, words=9)
    wordings = [
        [user(), call("f"), result(text), user(text), reply(), user(), user()]
        for text in FAILURES + SUCCESSES
    ]
    assert agree(name, saved(runs + [{"messages": chat} for chat in wordings], name))


@pytest.mark.parametrize("text", TEXTS)
def test_every_text_in_every_place(agree, text):
    unnamed = reply(None) | {"tool_calls": [{"function": {"name": "f", "arguments": ""}}]}
    for chat in (
        [reply(text), user()],
        [call("f"), user(), user(text)],
        [user(text), user(), reply()],
        [unnamed, user(text)],
    ):
        agree("a.jsonl", saved([{"messages": chat}], "a.jsonl"))


def test_mutated_values(agree):
    rng, taken = random.Random(0), 0
    for seed in range(ROUNDS):
        runs, name = conversations(2, seed, words=1, most_turns=3), rng.choice(["a.json", "a.jsonl"])
        for _ in range(rng.randint(1, 2)):
            holder, key = rng.choice(list(slots(runs)))
            if (draw := rng.random()) < 0.15:
                del holder[key]
            else:
                is_new = draw < 0.5 and isinstance(holder, dict)
                holder[rng.choice(KEYS) if is_new else key] = copy.deepcopy(rng.choice(VALUES))
        taken += agree(name, saved(runs, name, ensure_ascii=rng.random() < 0.5))
    assert 0.15 * ROUNDS < taken < 0.85 * ROUNDS


def test_mutated_bytes(agree):
    rng, taken = random.Random(1), 0
    for seed in range(ROUNDS):
        name = rng.choice(["a.json", "a.jsonl"])
        runs = conversations(2, seed, words=1, most_turns=2)
        runs[0]["messages"][1]["extra"] = {"n": [-1.5e3, True, None], "text": "a\nb"}
        text = saved(runs, name)
        starts = [at + 1 for at, byte in enumerate(text) if byte in b"{,"]
        at = rng.choice([rng.choice(starts), rng.randrange(len(text))])
        taken += agree(name, text[:at] + rng.choice(BYTES) + text[at + rng.choice([0, 0, 0, 1, 9, 9999]) :])
    assert 0.05 * ROUNDS < taken < 0.85 * ROUNDS


@pytest.mark.parametrize(
    "item", [b'{"m":[]}\n', b'{"m":[{},{},{},{}]}\n', b'{"m":[{"":"a","":"b","":"c"}]}\n']
)
def test_a_log_too_dense_for_the_kernels_tables_is_declined(item):
    assert scanned([memoryview(item * 5000)], "m", "auto", True) is None


IN_JSON = [
    write for write in dialects.WRITERS if write not in (dialects.sdk_objects, dialects.langchain_objects)
]
IN_TEXT = (dialects.tags, dialects.sharegpt)


def written(write, runs):
    return [{"score": run["score"], dialects.WRITERS[write][1]: write(run["messages"])} for run in runs]


@pytest.mark.parametrize("write", IN_JSON)
def test_the_kernels_take_every_dialect_whose_calls_are_not_text(agree, write):
    assert agree("a.jsonl", saved(written(write, conversations(40)), "a.jsonl")) == (write not in IN_TEXT)


def streamed(key, *blocks):
    return {"type": "assistant", "message": {"id": key, "role": "assistant", "content": list(blocks)}}


WORDS, USE = (
    {"type": "text", "text": "a"},
    {"type": "tool_use", "id": "call_0", "name": "f", "input": {"a": 1}},
)
LISTED = [{"id": "call_0", "name": "f", "args": {"a": 1}}]
SEARCH = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tea"}}
CHATS = [
    [streamed("a", WORDS), streamed("a", WORDS, WORDS), streamed("a", USE), result(), streamed("a", WORDS)],
    [streamed("a", WORDS), streamed("b", WORDS), user(), user([WORDS, WORDS]), streamed("b")],
    [
        {"type": "ai", "content": [WORDS, USE], "tool_calls": LISTED},
        result([WORDS, WORDS | {"text": "Error"}]),
    ],
    [{"type": "AIMessageChunk", "id": key, "content": "a"} for key in "aab"],
    [reply(), SEARCH, reply(), {"type": "function_call", "call_id": "call_0", "name": "f"}, result()],
    [call("f", "g"), result(position=1), call("f"), result("Error") | {"is_error": False}],
]


def test_messages_that_run_on_or_repeat_a_call(agree):
    assert agree("a.json", saved([{"messages": chat} for chat in CHATS], "a.json"))


def test_only_an_unusual_conversation_is_declined(agree):
    runs = conversations(9)
    runs[4]["messages"] = dialects.tags([user(), call("f"), result(), reply()])
    agree("a.jsonl", text := saved(runs, "a.jsonl"))
    assert scanned([memoryview(text)], "messages", "auto", True).declined == [4]


USUAL_DATA = [
    '{ "a" : [1, -2.5, 0.0, null, true], "b": {} }',
    '{"\\u00e9": "\\/\\n\\"\\ud83d\\ude00\\u001b"}',
]
USUAL_DATA += [
    '{"a": 0.30000000000000004}',
    '{"ok": false, "a": 1}',
    '{"output": "Error"}',
    '[{"a": 1}, 2]',
    "{}",
]
OTHER_DATA = [
    f'{{"a": {value}}}' for value in ("1.50", "1e3", "-0", "0.00001", "1" * 30, '"\\u000a"', '1, "a": 2')
]
OTHER_DATA += ['{"a": null, "output": "b"}', '{"a": 1, "type": "text", "text": "b"}', '"{\\"output\\": 1}"']


@pytest.mark.parametrize("data", USUAL_DATA + OTHER_DATA)
def test_data_is_written_as_the_dialects_write_it(agree, data):
    made = {"role": "model", "parts": [{"functionCall": {"name": "f", "args": "DATA"}}]}
    answer = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": "DATA"}}]}
    text = saved([{"contents": [made, answer]}], "a.jsonl").replace(b'"DATA"', data.encode())
    assert agree("a.jsonl", text) or data in OTHER_DATA


def test_data_in_place_of_content_is_searched_for_parts(agree):
    answer = {"from": "observation", "value": {"functionResponse": {"response": {"output": "3"}}}}
    agree("a.jsonl", saved([{"messages": [call("f"), answer]}], "a.jsonl"))


def test_mutated_dialects(agree):
    rng, taken = random.Random(2), 0
    for seed in range(2 * ROUNDS):
        clean = conversations(1, seed, words=1, most_turns=3)
        runs = written(rng.choice(IN_JSON), clean) if seed % 4 else [{"messages": rng.choice(CHATS)}]
        runs = [{"score": 1, "id": 1} | json.loads(json.dumps(runs[0]))]
        # The dialects' own keys and values, in the wrong places.
        donors = list(slots([written(rng.choice(IN_JSON), clean), copy.deepcopy(runs)]))
        for _ in range(rng.randint(1, 2)):
            (holder, key), (donor, other) = rng.choice(list(slots(runs[0]))), rng.choice(donors)
            value = copy.deepcopy(rng.choice([rng.choice(VALUES), donor[other]]))
            if (draw := rng.random()) < 0.15:
                del holder[key]
            elif draw < 0.5 and isinstance(holder, dict):
                holder[rng.choice([str(other), rng.choice(KEYS)])] = value
            else:
                holder[key] = json.dumps(holder[key]) if draw > 0.9 else value
        taken += agree("a.jsonl", saved(runs, "a.jsonl"))
    assert 0.3 * ROUNDS < taken < 1.7 * ROUNDS


@pytest.mark.parametrize("ending", ["json", "jsonl"])
def test_small_files_are_read_together_but_each_must_be_whole(tmp_path, ending):
    good = json.dumps({"messages": [user(), reply()], "score": 1})
    texts = [f"{good}\n", f"\n\n{good.replace('1}', '"high"}')}", good]
    for i, text in enumerate(texts):
        (tmp_path / f"{i}.{ending}").write_text(text)
    place = "1.jsonl, line 3" if ending == "jsonl" else "1.json"
    with pytest.raises(tctl.InputError, match=f"{place}, conversation 1, column 'score'"):
        tctl.read_transcripts(tmp_path)
    for i, text in enumerate([good[:13], good[13:]]):
        (tmp_path / f"{i}.{ending}").write_text(text)
    with pytest.raises(tctl.InputError, match=f"0.{ending}, line 1.*not JSON"):
        tctl.read_transcripts(tmp_path)
