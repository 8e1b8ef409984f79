import copy
import json
import random
import warnings
from dataclasses import make_dataclass
from enum import Enum
from itertools import pairwise

import pytest

import tctl
from tctl import InputError, LiveRewards, read_transcripts
from tests.inputs import dialects
from tests.inputs.chats import call, conversations, reply, result, user
from tests.inputs.dialects import WRITERS
from tests.transcripts.reading import actions, calls, meaning_of, rows_of, slots

STOCK = call("stock")["tool_calls"]
ROUNDS = 100


def made_up():
    """Without a reply straight before a call, which a list of the Responses API's items cannot show."""
    return [
        run
        for run in conversations(60, most_turns=5)
        if not any(a["role"] == b["role"] == "assistant" for a, b in pairwise(run["messages"]))
    ]


@pytest.fixture(scope="module", params=["made up", "tau-airline"])
def runs(request):
    if request.param == "made up":
        return made_up()
    logged = json.loads((request.getfixturevalue("real_logs") / "tau-airline.json").read_text())
    return [{"messages": run["traj"], "score": run["reward"]} for run in logged]


@pytest.fixture(scope="module")
def expected(runs):
    return meaning_of(read_transcripts(runs))


@pytest.mark.parametrize("write", WRITERS)
def test_every_dialect_gives_the_same_corpus(runs, expected, write):
    format, field = WRITERS[write]
    rewritten = [{field: write(run["messages"]), "score": run["score"]} for run in runs]
    assert meaning_of(read_transcripts(rewritten)) == expected
    some = rewritten[:5]
    assert meaning_of(read_transcripts(some, format=format)) == meaning_of(read_transcripts(some))


def test_a_rasa_tracker_gives_the_same_states_and_actions(runs):
    serial = [run for run in runs if all(len(one.get("tool_calls") or ()) < 2 for one in run["messages"])]
    trackers = [{"events": dialects.rasa(run["messages"]), "score": run["score"]} for run in serial]
    assert len(serial) > 15
    assert rows_of(read_transcripts(trackers)) == rows_of(read_transcripts(serial))


@pytest.mark.parametrize("export", [dialects.langfuse, dialects.otlp])
def test_every_trace_export_gives_the_same_corpus(runs, export):
    # No call of the model sees what the user says last.
    chats = [run["messages"][: -1 if run["messages"][-1]["role"] == "user" else None] for run in runs]
    plain = [run | {"messages": chat} for run, chat in zip(runs, chats, strict=True)]
    traces = [export(run["messages"], f"t{i}", run["score"]) for i, run in enumerate(plain)]
    found = read_transcripts(traces, score="scores.passed", format=export.__name__)
    assert meaning_of(found) == meaning_of(read_transcripts(plain))


@pytest.mark.parametrize("write", [*WRITERS, dialects.rasa])
def test_live_rewards_take_every_dialect(write):
    model = tctl.TCTL().fit(read_transcripts(made_up()), warn=False)
    for run in made_up()[:8]:
        messages, live = write(run["messages"]), LiveRewards(model)
        offline = model.rewards(read_transcripts([{"messages": messages}])).tolist()
        assert live.rewards(messages, done=True).tolist() == offline
        for so_far in (messages[:end] for end in range(1, len(messages) + 1)):
            assert live.state(so_far) == tctl.transcript_features(so_far)
        assert live.reward(messages, done=True) == offline[-1]


@pytest.mark.parametrize(
    "form",
    [
        {"content": '<tool_call>{"name": "stock", "arguments": {}}</tool_call>'},
        {"content": 'Checking. <tool_call>\n{"name": "stock", "arguments": {"a": '},
        {"content": "<tool_call>\n<function=stock><parameter=a>1</parameter></function></tool_call>"},
        {"content": "<tool_call>stock\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>\n</tool_call>"},
        {"content": """<functioncall> {"name": "stock", "arguments": '{"a": 1}'}"""},
        {"content": "<tool_call>\n{'arguments': {'name': 'tea'}, 'name': 'stock'}\n</tool_call>"},
        {"content": '<tool_call>\\n{"arguments": {}, "name": "stock"}\\n</tool_call>'},
        {"content": '{"name": "stock", "parameters": {}}'},
        {"content": '```json\n{"action": "stock", "action_input": "tea"}\n```'},
        {"content": '{"thought": "Hm.", "tool_calls": [{"name": "stock", "arguments": {}}]}'},
        {"content": '[stock(item="tea"), stock()]'},
        {"content": 'Thought: Hm.\nAction: stock\nAction Input: {"item": "tea"}'},
        {"content": '[{"type": "text", "text": "Wait."}, {"type": "tool-call", "toolName": "stock"}]'},
        {"content": {"format": 2, "parts": [{"type": "tool-call", "toolName": "stock"}]}},
        {"role": "function-call", "content": '<think>Hm.</think>{"name": "stock"}'},
        {"type": "function_call", "call_id": "call_0", "name": "stock"},
        {"parts": [{"type": "text", "content": "Checking."}, {"type": "tool_call", "name": "stock"}]},
        {"content": "Checking.", "toolCalls": STOCK},
        {"content": None, "tool_calls": json.dumps(STOCK)},
        {"content": None, "function_call": {"name": "stock", "arguments": "{}"}},
        {"content": "", "additional_kwargs": {"tool_calls": STOCK}},
        {"content": [{"toolUse": {"toolUseId": "call_0", "name": "stock", "input": {}}}]},
        {
            "content": "",
            "tool_calls": [{"index": 0, **STOCK[0]}, {"index": 0, "function": {"arguments": " "}}],
        },
    ],
)
def test_a_call_is_not_taken_for_a_reply(form):
    made = {"role": "assistant", **form}
    assert actions([[user(), made, result(), reply()]]) == ["stock", "reply"]
    assert actions([[user(), made]]) == ["stock"]


@pytest.mark.parametrize(
    "text",
    [
        "Wrap it in <tool_call> tags, as the manual says.",
        '{"name": "Ada", "age": 36}',
        "[1] a < b",
        "{broken",
        "[Laughs (softly)]",
        "[a(b=1)] or [c()]",
        '{"action": "Final Answer", "action_input": "Three."}',
    ],
)
def test_a_reply_is_not_taken_for_a_call(text):
    assert actions([[user(), reply(text)]]) == ["reply"]


def test_bare_json_that_went_to_the_user_called_nothing():
    assert actions([[user(), reply('{"name": "stock", "arguments": {}}'), user("What?")]]) == ["reply"]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([reply("Checking."), result()], "message 2: the tool result 'call_0' follows no call"),
        ([reply(), user([{"type": "tool_result", "tool_use_id": "a"}])], "result 'a' follows no call"),
        ([{"type": "function_call_output", "call_id": "a", "output": ""}], "result 'a' follows no call"),
        ([reply([{"type": "plugin_invocation", "id": "a"}])], "'plugin_invocation' part, which could be"),
        ([reply([{"type": "new", "name": "stock", "input": {}}])], "'new' part, which could be a tool call"),
        ([reply('[TOOL_CALLS]stock[ARGS]{"a": 1}')], r"'\[TOOL_CALLS\]', which marks a tool call"),
        ([reply() | {"tool_invocations": STOCK}], "'tool_invocations' could hold a tool call"),
        ([reply("<|tool_call|>stock")], "which marks a tool call"),
        ([reply("```tool_code\nstock()\n```")], "'```tool_code', which marks a tool call"),
        ([reply(None) | {"function_calls": "stock()"}], "'function_calls' could hold"),
        ([reply("{}") | {"recipient": "functions.stock"}], "'recipient' could hold"),
        ([reply() | {"metadata": {"tool_calls": STOCK}}], "'metadata' could hold"),
        ([{"role": "assistant", "items": [{"content_type": "function_call"}]}], "'items' could hold"),
        ([reply() | {"tools": [{"name": "stock", "args": {}}]}], "'tools' could hold"),
        ([reply({"content": "Wait.", "tool_calls": STOCK})], "'tool_calls' part, which could be"),
        ([{"event": "tool_started", "name": "stock"}], "the event 'tool_started' could be"),
        ([reply() | {"finish_reason": "tool_calls"}], "says that it called a tool"),
        ([{"type": "item_reference", "id": "fc_1"}], "no known format: it has the type 'item_reference'"),
        ([user([{"type": "tool_use", "name": "stock"}])], "a user message calls 'stock'"),
    ],
)
def test_what_could_hide_a_call_is_refused_by_name(messages, problem, tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"messages": [user(), *messages]}))
    with pytest.raises(InputError, match=problem):
        read_transcripts(path)


def test_content_that_is_nested_too_deeply_is_refused():
    content = "Hello"
    for _ in range(2000):
        content = [content]
    with pytest.raises(InputError, match="message 0: its content is nested too deeply"):
        read_transcripts([{"messages": [reply(content)]}])


def test_fields_that_only_speak_of_tools_hide_no_call():
    usage = {"usage": {"tool_calls": 0}, "recipient": "all", "tools": [{"name": "stock", "parameters": {}}]}
    summary = {"metadata": {"tool_calls": STOCK}}
    chat = [user(), reply() | usage, user(), call("stock"), result(), reply() | summary]
    assert actions([chat]) == ["reply", "stock", "reply"]


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Action: stock\nAction Input: tea", 'Observation: {"error": "down"}'),
        ('{"name": "stock", "arguments": {}}', '{"error": "down"}'),
        (
            """<functioncall> {"name": "stock", "arguments": '{"a": 1}'}""",
            'FUNCTION RESPONSE: {"error": "down"}',
        ),
    ],
)
def test_a_result_that_is_sent_as_the_users_words(text, answer):
    assert calls([[user(), reply(text), user(answer), reply()]]) == [("stock", '{"error": "down"}', True)]


def test_calls_in_a_list_may_have_any_name():
    text = """[Shop's Hours (UK) V2(town="a, b)", days=[1, {"c": (2, 3)}]), tea.stock()]"""
    made = read_transcripts([{"conversations": [{"from": "gpt", "value": text}]}]).content.calls.values
    assert made.field("name").to_pylist() == ["Shop's Hours (UK) V2", "tea.stock"]
    assert made.field("arguments").to_pylist() == ['town="a, b)", days=[1, {"c": (2, 3)}]', "{}"]


def test_calls_under_a_role_of_their_own_join_each_other_but_no_reply():
    made = [{"role": "tool_call", "content": json.dumps({"name": tool})} for tool in "ab"]
    assert actions([[user(), reply(), *made]]) == ["reply", "a+b"]


def test_vercel_4_tells_steps_apart_by_number():
    def ran(tool, step):
        made = {"state": "result", "step": step, "toolCallId": tool, "toolName": tool, "result": 1}
        return {"type": "tool-invocation", "toolInvocation": made}

    words = {"type": "text", "text": "Well."}
    parts = [ran("a", 0), ran("b", 0), ran("c", 1), words, ran("d", 2), words]
    chat = [{"role": "data", "content": ""}, reply("Well.") | {"parts": parts}]
    assert actions([chat]) == ["a+b", "c", "d", "reply"]


def test_a_rasa_agents_tools_are_calls_and_a_new_sessions_slots_are_no_result():
    tracker = [
        {"event": "mcp_tool_executed", "tool_name": "stock", "is_error": True, "error_message": "down"},
        {"event": "bot", "text": "Sorry."},
        {"event": "action", "name": "action_log"},
        {"event": "action", "name": "action_session_start"},
        {"event": "slot", "name": "town", "value": "Ely"},
    ]
    assert actions([tracker]) == ["stock", "reply", "action_log"]
    assert calls([tracker]) == [("stock", "down", True), ("action_log", None, False)]


def test_an_atif_result_may_have_a_step_of_its_own():
    asked, step = dialects.atif([user(), call("stock"), result("Error: down")])
    answer = {"step_id": 3, "source": "system", "message": "", "observation": step.pop("observation")}
    assert calls([[asked, step, answer]]) == [("stock", "Error: down", True)]


def test_older_and_other_envelopes_of_otlp():
    (batch,) = dialects.otlp([user(), call("stock")], "t", 1)["resourceSpans"]
    older = {"resourceSpans": [{"instrumentationLibrarySpans": batch["scopeSpans"]}]}
    for export in (older, {"batches": [batch]}, {"trace": {"resourceSpans": [batch]}}):
        assert actions([export]) == ["stock"]


@pytest.mark.parametrize("write", WRITERS)
def test_the_wrong_format_never_loses_a_call(write):
    messages = write([user(), call("stock")])
    for format in sorted({format for format, _ in WRITERS.values()} | {"rasa", "langfuse", "otlp"}):
        try:
            assert actions([{"messages": messages}], format=format) == ["stock"]
        except InputError as error:
            assert "format=" in str(error)  # noqa: PT017
    with pytest.raises(InputError, match="format"):
        read_transcripts([{"messages": messages}], format="yaml")


def test_tools_that_the_provider_runs():
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    anthropic = [
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": failure},
        {"type": "text", "text": "Sorry."},
    ]
    gemini = [
        {"executableCode": {"language": "PYTHON", "code": "1/0"}},
        {"codeExecutionResult": {"outcome": Enum("Outcome", {"BAD": "OUTCOME_FAILED"}, type=str).BAD}},
        {"text": "Sorry."},
    ]
    steps = [
        {"type": "thought", "signature": "x"},
        {"type": "google_search_call", "id": "a", "arguments": {"queries": ["x"]}},
        {"type": "google_search_result", "call_id": "a", "is_error": True},
        {"type": "model_output", "content": [{"type": "text", "text": "Sorry."}]},
    ]
    for messages, tool in (
        ([reply(anthropic)], "web_search"),
        ([{"role": "model", "parts": gemini}], "code_execution"),
        ([{"type": "web_search_call", "id": "a", "status": "failed"}, reply("Sorry.")], "web_search"),
        (steps, "google_search"),
    ):
        corpus = read_transcripts([[user(), *messages]])
        assert rows_of(corpus)["action"] == [tool, "reply", None]
        assert rows_of(corpus)["last_input"][1] == "tool_error"
        assert corpus.content.text["agent"].to_pylist() == ["", "Sorry."]


@pytest.mark.parametrize("approved", [True, False])
def test_a_call_that_needs_approval_is_one_decision(approved):
    items = [
        {"type": "mcp_approval_request", "id": "a", "name": "pay", "arguments": "{}"},
        {"type": "mcp_approval_response", "approval_request_id": "a", "approve": approved, "reason": "ok"},
        *[{"type": "mcp_call", "id": "b", "approval_request_id": "a", "name": "pay", "output": "ok"}]
        * approved,
    ]
    output = {"type": "text", "value": "ok"} if approved else {"type": "execution-denied", "reason": "ok"}
    vercel = [
        reply(
            [{"type": "tool-call", "toolCallId": "a", "toolName": "pay"}, {"type": "tool-approval-request"}]
        ),
        {"role": "tool", "content": [{"type": "tool-approval-response", "approved": approved}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "output": output}]},
    ]
    assert calls([[user(), *items]]) == calls([[user(), *vercel]]) == [("pay", "ok", not approved)]


def test_results_find_their_calls_in_any_order():
    messages = [call("a", "b", "c"), result("for c", 2), result("for a", 0), reply(), result("for b", 1)]
    made = read_transcripts([messages]).content.calls.values
    assert made.field("result").to_pylist() == ["for a", "for b", "for c"]
    assert made.field("delay").to_pylist() == [0, 1, 0]


def test_a_streamed_message_is_one_decision():
    blocks = [{"type": "text", "text": "Wait."}, *({"type": "tool_use", "id": n, "name": n} for n in "ab")]
    entries = [{"type": "assistant", "message": reply([block]) | {"id": "msg_1"}} for block in blocks]
    assert actions([[{"type": "user", "message": user()}, *entries]]) == ["a+b"]


@pytest.mark.parametrize("kind", ["Text", " text ", "markdown"])
def test_words_are_kept_whatever_their_part_is_called(kind):
    parts = [{"type": "reasoning_text", "text": "Hm."}, {"type": kind, "text": "Hello"}]
    assert read_transcripts([[reply(parts)]]).content.text["agent"].to_pylist() == ["Hello"]


def test_a_call_that_is_given_twice_is_one_call_with_its_arguments():
    streamed = {"type": "tool_use", "id": "call_0", "name": "stock", "input": {}}
    made = read_transcripts([{"messages": [("user", "Hi"), call("stock", text=[streamed])]}]).content.calls
    assert made.values.field("arguments").to_pylist() == ['{"query": "a b"}']


def test_other_shapes_of_message():
    Part, Output = make_dataclass("Part", ["type", "name"]), make_dataclass("Output", ["role", "parts"])
    invocation = {"state": "result", "toolCallId": "a", "toolName": "stock", "args": {}, "result": 3}
    tracker = [
        {"event": "user", "text": "Hi"},
        {"event": "action", "name": "utter_greet"},
        {"event": "bot", "text": "Hello"},
        {"event": "action", "name": "action_listen"},
    ]
    assert actions([[Output("assistant", [Part("tool_call", "stock")])]]) == ["stock"]
    assert actions([[reply("Three.") | {"toolInvocations": [invocation]}]]) == ["stock", "reply"]
    assert actions([{"sender_id": "a", "events": tracker}]) == ["utter_greet"]
    spoken = read_transcripts([[reply(None) | {"audio": {"transcript": "Hello"}}]])
    assert spoken.content.text["agent"].to_pylist() == ["Hello"]


def in_json(write):
    messages = [user(), call("a", "b", text="Wait."), result("Error", 0), result("3", 1), reply(), user()]
    if write in (dialects.langfuse, dialects.otlp):
        return write(messages, "t", 1)
    return {"messages": json.loads(json.dumps(write(messages), default=lambda one: one.model_dump()))}


@pytest.mark.parametrize("write", [*WRITERS, dialects.rasa, dialects.langfuse, dialects.otlp])
def test_mutated_messages_are_read_or_refused(write):
    odd = [None, True, 0, -1.5, 10**400, float("nan"), "", "\0", "\ud83d", "{", "[]", '"', "<tool_call>", "²"]
    odd += [[], {}, [[]], [None], [{}], [1], {"name": []}, {"type": {}}, {"role": ["tool"]}, {"text": 1}]
    pool = [in_json(other) for other in (*WRITERS, dialects.rasa, dialects.langfuse, dialects.otlp)]
    places = [(key, holder[key]) for holder, key in slots(pool)]
    rng, clean, read = random.Random(0), in_json(write), 0
    for _ in range(ROUNDS):
        record = copy.deepcopy(clean)
        for _ in range(rng.randint(1, 3)):
            holder, key = rng.choice(list(slots(record)) or [({"": 0}, "")])
            other_key, other = rng.choice(places)
            value = copy.deepcopy(rng.choice([other, rng.choice(odd)]))
            if (draw := rng.random()) < 0.2:
                del holder[key]
            else:
                holder[str(other_key) if draw < 0.5 and isinstance(holder, dict) else key] = value
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tctl.TctlWarning)
            try:
                read += read_transcripts([record]).n_decisions > 0
            except InputError:
                continue
    assert 0.1 * ROUNDS < read < ROUNDS


@pytest.mark.parametrize(
    "text",
    [
        'stock(item="tea")',
        'Let me look.\n```json\n{"name": "stock", "arguments": {}}\n```',
        "Thought: I should look.\nAction 1: Search[tea]",
        "Calling: shop.stock('tea')",
    ],
)
def test_a_call_in_free_text_is_told_of_unless_a_user_answers_it(text):
    for answer in ([], [user("Observation 1: 3 boxes")], [reply()]):
        with pytest.warns(tctl.TctlWarning, match="1 of the agent's .* conversation 1, message 1"):
            tctl.read_transcripts([[user(), reply()], [user(), reply(text), *answer]])
    with warnings.catch_warnings(action="error"):
        tctl.read_transcripts([[user(), reply(text), user("Thanks"), reply("Use it (or not).")]])
