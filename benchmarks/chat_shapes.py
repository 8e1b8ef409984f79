"""Seeded conversations of any shape, in which complaints and failed calls lower the score."""

import json

import numpy as np

_VOCABULARY, _TOOLS = 20_000, 12
_ENGLISH = [f"w{i:x}" for i in range(_VOCABULARY)], " ", ". ", "That is not what I asked for. "
_HANZI = [chr(0x4E00 + i % 3000) + chr(0x4E00 + i * 7 % 2999) for i in range(_VOCABULARY)]
_CHINESE = _HANZI, "", "。", "这不是我要的东西。"


def chats(n_turns, *, turns=6, words=16, chinese=False, result_rows=1, tasks=None, numbers=0):
    """Conversations with `n_turns` agent's messages in all. A third of those are calls."""
    random = np.random.default_rng(0)
    vocabulary, space, stop, complaint = _CHINESE if chinese else _ENGLISH
    # By Zipf's law.
    drawn = np.array(vocabulary, object)[(_VOCABULARY ** random.random((100_000, 8))).astype(int) - 1]
    sentences = np.array([space.join(row) + stop for row in drawn.tolist()], object)

    def text():
        return "".join(sentences[random.integers(len(sentences), size=max(words // 8, 1))])

    def user(opening=""):
        measured = {f"n{i}": value for i, value in enumerate(random.random(numbers).round(3).tolist())}
        return {"role": "user", "content": opening + text(), **measured}

    for i in range(n_turns // turns):
        messages, n_faults = [user()], 0
        for _ in range(random.integers(turns // 2, turns * 3 // 2 + 1)):
            is_fault = random.random() < 0.4 / turns
            n_faults += is_fault
            if random.random() > 1 / 3:
                messages += [{"role": "assistant", "content": text()}, user(complaint * is_fault)]
                continue
            order = int(random.integers(10**6))
            function = {"name": f"tool_{order % _TOOLS}", "arguments": json.dumps({"order": order})}
            rows = [{"order": order + row, "status": "sent", "depot": row % 7} for row in range(result_rows)]
            result = "Error: no such order" if is_fault else json.dumps(rows)
            messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]})
            messages.append({"role": "tool", "tool_call_id": "c", "content": result})
        labels = {"release": f"v{i % 2}"} | ({"group": f"task {i % tasks}"} if tasks else {})
        yield {"messages": messages, "score": round(random.normal(4 - n_faults, 0.7), 2), **labels}
