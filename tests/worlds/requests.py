"""Chats in which what the customer asked for decides some of the bot's actions, and leaves others free."""

import random

from tctl.simulate import shop_chats
from tests.worlds.wordings import better_wording

#: By the tool that serves it: how a patient may put it, and how the outcome moves the score.
NEEDS = {
    "book_visit": ("see a doctor|get an appointment|come in for a check|have this rash looked at", 0.4),
    "renew_drugs": ("get more tablets|renew my prescription|refill the inhaler|top up my medicine", 0.8),
    "send_results": ("hear about my blood test|get the lab results|know what the scan showed", -0.3),
    "dispute_bill": ("query a charge|complain about the bill|get my money back|know why I paid twice", -1.0),
}
_LEAD_INS = "I would like to", "Could I please", "I am ringing to", "My wife says I should", "Need to"
_ASIDES = (
    "sorry the line is bad", "one moment", "yes that is right", "I think so", "the dog is barking",
    "let me find my glasses", "as I said last week", "no not that one", "it is raining here", "go on",
)  # fmt: skip
_QUESTIONS = "What is your name?", "And your date of birth?", "Which street?", "Is this your own phone?"


def _say(role, words):
    return {"role": role, "content": words}


def _call(tool):
    call = {"id": "1", "function": {"name": tool, "arguments": "{}"}}
    return [_say("assistant", "") | {"tool_calls": [call]}, _say("tool", "done") | {"tool_call_id": "1"}]


def _clinic(n, seed, choose, looks_up=True):
    """`choose` gives a need's tool and its effect. Up to four turns of small talk come between the two."""
    rng, chats = random.Random(seed), []
    for _ in range(n):
        need = rng.choice(list(NEEDS))
        wordings, ease = NEEDS[need]
        request = f"{rng.choice(_ASIDES)}. {rng.choice(_LEAD_INS)} {rng.choice(wordings.split('|'))}"
        messages = [_say("user", request)]
        for question in _QUESTIONS[: rng.randint(1, 4)]:
            messages += [_say("assistant", question), _say("user", ", ".join(rng.sample(_ASIDES, 2)))]
        messages += _call("find_patient") * looks_up
        tool, effect = choose(rng, need)
        messages += [*_call(tool), _say("assistant", "That is done."), _say("user", "Bye")]
        chats.append({"messages": messages, "score": 3 + ease + effect + rng.gauss(0, 0.7)})
    return chats


def tool_per_need(n, seed):
    """No advice is right. A question, which suits any need, may be asked wherever a tool may be called."""
    return _clinic(n, seed, lambda rng, need: (need, 0), looks_up=False)


def better_tool(n, seed):
    """Either of two tools serves any need, and the bot takes the better one at random."""
    return _clinic(n, seed, lambda rng, need: ("new_desk", 0.8) if rng.random() < 0.4 else ("old_desk", 0))


def leaning_tool(n, seed):
    """As `better_tool`, but the better one has a chance of 15% for two of the needs, and 60% for the rest."""

    def choose(rng, need):
        chance = 0.15 if need in ("book_visit", "send_results") else 0.6
        return ("new_desk", 0.8) if rng.random() < chance else ("old_desk", 0)

    return _clinic(n, seed, choose)


def better_tool_for_one_need(n, seed):
    """As `tool_per_need`, but half of the bills go to a better tool. Swaps across needs seem to gain more."""

    def choose(rng, need):
        return ("new_desk", 0.8) if need == "dispute_bill" and rng.random() < 0.5 else (need, 0)

    return _clinic(n, seed, choose)


def chinese_bank(n, seed):
    """Each of eight requests has its tool, which the bot misses in 3% of chats. A tool's result then decides
    between an approval and a refusal. Only the farewell is free, and the warm one adds 0.5."""
    rng, chats = random.Random(seed), []
    requests = (
        "挂失银行卡",
        "提高额度",
        "查询余额",
        "修改密码",
        "申请贷款",
        "取消转账",
        "兑换外币",
        "关闭账户",
    )
    for _ in range(n):
        topic, is_allowed, is_warm = rng.randrange(8), rng.random() < 0.6, rng.random() < 0.5
        request = (
            rng.choice(["我想", "麻烦帮我", "请问怎么", "能不能"]) + requests[topic] + rng.choice("吧呢啊。")
        )
        messages = [_say("user", "你好"), _say("assistant", "请讲"), _say("user", request)]
        messages += [
            _say("assistant", "请报卡号"),
            _say("user", f"尾号{rng.randrange(10_000)}"),
            *_call("verify"),
        ]
        messages += [*_call(f"service_{rng.randrange(8) if rng.random() < 0.03 else topic}"), *_call("rules")]
        messages[-1]["content"] = f"客户{rng.randrange(1000)}" + ("符合条件" if is_allowed else "资料不全")
        messages += [*_call("approve" if is_allowed else "refuse"), *_call("record")]
        messages += [*_call("warm_farewell" if is_warm else "curt_farewell"), _say("assistant", "再见")]
        chats.append({"messages": messages, "score": rng.gauss(topic / 4 + is_allowed + is_warm / 2, 0.7)})
    return chats


def travel_desk(n, seed):
    """A request is a few words of its own topic's among many common ones, and each topic has its answer in
    prose. Whatever the topic, the bot ends with an offer of help or a sales pitch, which costs 0.5."""
    rng, chats = random.Random(seed), []
    answers = (
        "Your seat has been changed", "Bags may weigh twenty kilos", "No refund is due on this fare",
        "We fly at noon instead", "Pets travel in the hold",
    )  # fmt: skip
    for _ in range(n):
        topic, sells = rng.randrange(len(answers)), rng.random() < 0.5
        words = [f"t{topic}w{rng.randrange(15)}" for _ in range(3)]
        words += [f"w{int(rng.paretovariate(0.5))}" for _ in range(rng.randint(5, 25))]
        messages = [_say("user", " ".join(rng.sample(words, len(words)))), *_call("open_booking")]
        messages += [_say("assistant", answers[topic]), _say("user", rng.choice(["I see", "Right", "Okay"]))]
        messages += _call("pitch_insurance" if sells else "offer_help")
        chats.append(
            {"messages": messages, "score": rng.gauss((1, 0, -1, -0.5, 0.3)[topic] - sells / 2, 0.7)}
        )
    return chats


#: By world, a part of the wording of its one right change.
TRUE_SWAPS = {
    shop_chats: "find_order instead of say “what is your order",
    tool_per_need: None,
    better_tool: "new_desk instead of old_desk",
    leaning_tool: "new_desk instead of old_desk",
    better_tool_for_one_need: "new_desk instead of dispute_bill",
    better_wording: "instead of say “please read",
    chinese_bank: "warm_farewell instead of curt_farewell",
    travel_desk: "offer_help instead of pitch_insurance",
}


def judged(advice, world):
    """Whether it holds the right change, and whether it holds any other."""
    is_true = [TRUE_SWAPS[world] is not None and TRUE_SWAPS[world] in str(change) for change in advice]
    return any(is_true), not all(is_true)
