"""Raw chats with a shop's support bot, whose faults and their costs are known."""

import random
from typing import Any

from tctl.errors import finite_number, whole_number

_ITEMS = ("kettle", "lamp", "backpack", "blanket", "toaster", "jacket", "radio", "teapot")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
# By the tool that serves it: what a customer asks, and the bot's answer.
_ERRANDS = {
    "track_parcel": (
        ("Where is my {item}?", "When will the {item} arrive?", "I am still waiting for a {item}."),
        "Your {item} will arrive on {day}.",
    ),
    "book_return": (
        ("I want to send the {item} back.", "How do I return a {item}?", "Please collect this {item}."),
        "A courier will collect the {item} on {day}.",
    ),
    "send_invoice": (
        ("I need an invoice for the {item}.", "Can you send a receipt for my {item}?"),
        "The invoice for your {item} is on its way.",
    ),
}
_GREETING, _ASK_FOR_ORDER = "Hello, how can I help?", "What is your order number?"
_OPENINGS = ("Hi", "Hello", "Good morning", "Hey there")
_NUMBERS = ("It is {order}.", "{order}", "Order {order}.", "The number is {order}.")
_FAREWELLS = ("Thanks.", "OK, bye.", "Fine.", "All right.", "Goodbye.")
_OUTAGES, _FEES = 0.12, 0.3
_BEST, _NOISE = 4.6, 0.6
_REPEAT_COST, _OUTAGE_COST, _FEE_COST = 0.8, 1.8, 1.2


def shop_chats(
    n: int, *, seed: int = 0, mishearing: float = 0.25, hang_ups: float = 0.0, rated: float = 1.0
) -> list[dict[str, Any]]:
    """Simulate raw chats with a shop's support bot, for `tctl.read_transcripts`.

    A rating, from 1 to 5, is 4.6 less three costs, with noise of 0.6. The bot asks for the order number again
    (0.8 each time), its search for the order fails (1.8, in 12% of chats), or it charges a fee (1.2, on 30%
    of returns).

    Args:
        n: The number of chats.
        seed: A longer run with the same seed starts with the chats of a shorter one.
        mishearing: The chance that the bot asks for the order number once more, up to three times.
        hang_ups: The share of customers who leave after the greeting. They never rate.
        rated: The share of the others who rate, at random.

    Returns:
        A dict per chat, with its `messages` in OpenAI's format and its `score` or None.

    Example:
        >>> import tctl
        >>> chats = tctl.simulate.shop_chats(200)
        >>> chats[0]["messages"][1]
        {'role': 'assistant', 'content': 'Hello, how can I help?'}
        >>> tctl.read_transcripts(chats).n_scored
        200
    """
    rng = random.Random(whole_number("seed", seed, least=0))
    for name, chance in {"mishearing": mishearing, "hang_ups": hang_ups, "rated": rated}.items():
        finite_number(name, chance, least=0, most=1)
    chats = []
    for _ in range(whole_number("n", n, least=1)):
        messages, cost = _chat(rng, mishearing)
        score = min(max(round(rng.gauss(_BEST - cost, _NOISE)), 1), 5)
        leaves, rates = rng.random() < hang_ups, rng.random() < rated
        chats.append(
            {
                "messages": messages[:2] if leaves else messages,
                "score": score if rates and not leaves else None,
            }
        )
    return chats


def _chat(rng: random.Random, mishearing: float) -> tuple[list[dict[str, Any]], float]:
    """The messages, and what the bot's faults take from the rating."""
    details = {"item": rng.choice(_ITEMS), "day": rng.choice(_DAYS), "order": rng.randrange(1000, 10_000)}
    tool = rng.choice(list(_ERRANDS))
    requests, answer = _ERRANDS[tool]
    messages: list[dict[str, Any]] = []

    def say(role: str, *wordings: str) -> None:
        messages.append({"role": role, "content": rng.choice(wordings).format(**details)})

    def call(name: str, result: str) -> None:
        key, function = (
            f"call_{len(messages)}",
            {"name": name, "arguments": f'{{"order": {details["order"]}}}'},
        )
        calls = [{"id": key, "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": key, "content": result})

    say("user", *_OPENINGS)
    say("assistant", _GREETING)
    say("user", *requests)
    n_repeats = 0
    while n_repeats < 3 and rng.random() < mishearing:
        n_repeats += 1
    for _ in range(1 + n_repeats):
        say("assistant", _ASK_FOR_ORDER)
        say("user", *_NUMBERS)

    cost = _REPEAT_COST * n_repeats
    if rng.random() < _OUTAGES:
        call("find_order", "Error: the order service timed out")
        say("assistant", "I cannot see that order right now.")
        cost += _OUTAGE_COST
    else:
        call("find_order", "found")
        call(tool, "done")
        charges = tool == "book_return" and rng.random() < _FEES
        say("assistant", answer + " There is a fee of 5 euros." * charges)
        cost += _FEE_COST * charges
    say("user", *_FAREWELLS)
    return messages, cost
