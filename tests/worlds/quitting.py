"""Worlds in which an agent may end the dialogue at any turn, and the log seldom shows what that is worth."""

from tests.worlds.exact import World


class Helpline(World):
    """Hard calls last longer and score less, so turns look costly. The bot closes only once it has helped."""

    actions = ("help", "chat", "close")

    def draw(self, rng):
        self.hard, self.easy_rate, self.hard_rate = rng.uniform([0.3, 0.5, 0.15], [0.6, 0.8, 0.3])
        self.worth, self.cost = rng.uniform([1.5, 0.01], [3, 0.05])

    def starts(self):
        return [(self.hard, ("open", True)), (1 - self.hard, ("open", False))]

    def logger(self, situation):
        return [0.1, 0.1, 0.8] if situation[0] == "solved" else [0.7, 0.3, 0]

    def step(self, situation, action):
        stage, hard = situation
        if action not in ("help", "chat"):
            return [(1, situation, self.ending(stage, hard, action), True)]
        solves = 1 if stage == "solved" else (action == "help") * (self.hard_rate if hard else self.easy_rate)
        outcomes = (solves, "solved"), (1 - solves, "open")
        return [(chance, (after, hard), -self.cost, False) for chance, after in outcomes if chance]

    def ending(self, stage, hard, action):
        return (stage == "solved") * (self.worth + 2 * (not hard))

    def show(self, situation):
        return {"stage": situation[0]}


class WrongGoodbye(Helpline):
    """Open calls are transferred and solved ones closed. So each label and action has ended calls, but to
    close an open one, which is worst, was never tried."""

    actions = (*Helpline.actions, "transfer")

    def logger(self, situation):
        return [0.1, 0.1, 0.8, 0] if situation[0] == "solved" else [0.65, 0.25, 0, 0.1]

    def ending(self, stage, hard, action):
        if action == "transfer":
            return self.worth + 2 * (not hard) - 1
        return super().ending(stage, hard, action)


class RareSlip(Helpline):
    """The bot closes an open call once in 500 turns, which is too seldom to price it."""

    def logger(self, situation):
        return super().logger(situation) if situation[0] == "solved" else [0.698, 0.3, 0.002]


class GoodTransfer(WrongGoodbye):
    """To transfer at once is best, and the log shows it on one turn in ten."""

    transfers = 0.1

    def logger(self, situation):
        return (
            super().logger(situation)
            if situation[0] == "solved"
            else [0.7 - self.transfers, 0.3, 0, self.transfers]
        )

    def ending(self, stage, hard, action):
        return super().ending(stage, hard, action) + 2 * (action == "transfer")


class RareGoodTransfer(GoodTransfer):
    """The same, on one turn in fifty."""

    transfers = 0.02


class DearTurns(Helpline):
    """Turns cost more than help is worth, so to close at once is best. The bot acts at random."""

    def draw(self, rng):
        super().draw(rng)
        self.cost = rng.uniform(3, 4)

    def logger(self, situation):
        return [0.4, 0.3, 0.3]


class Interview(World):
    """Every answer adds to the score, and a gruff user gives less and takes longer. The bot closes once it
    has them all, and the state does not show how many it has."""

    actions = ("ask", "close")
    shows_progress = False

    def draw(self, rng):
        self.needed, self.gruff, self.answer = (
            rng.integers(3, 6),
            rng.uniform(0.3, 0.6),
            rng.uniform(0.3, 0.6),
        )

    def starts(self):
        return [(self.gruff, ("none", 0, True)), (1 - self.gruff, ("none", 0, False))]

    def logger(self, situation):
        return [0.0, 1.0] if situation[1] == self.needed else [1.0, 0.0]

    def step(self, situation, action):
        _, answers, gruff = situation
        if action == "close":
            return [(1, situation, self.answer * answers + 2 * (not gruff), True)]
        answers_it, more = 0.5 if gruff else 0.9, min(answers + 1, self.needed)
        return [
            (answers_it, ("answer", more, gruff), -0.02, False),
            (1 - answers_it, ("grumble", answers, gruff), -0.02, False),
        ]

    def show(self, situation):
        return {"heard": situation[0]} | ({"answers": situation[1]} if self.shows_progress else {})


class CountedInterview(Interview):
    """The same, with the number of answers in the state."""

    shows_progress = True


#: Those in which quitting is bad, and those in which it is best.
QUITTING_LOSES = [Helpline, WrongGoodbye, RareSlip, CountedInterview]
QUITTING_WINS = [GoodTransfer, RareGoodTransfer, DearTurns]
