"""How often policies, evaluations and advice are wrong, on simulated logs whose truth is known.

python -m benchmarks.advice_errors [CHECK ...] [--runs 200] [--first-seed 0]
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

import tctl
from tctl import simulate

EPSILON, NOISE = 0.2, 0.5
SIZES = (100, 300, 1000, 3000)
SLOTS = ("food", "area", "price")
best_policy = cache(simulate.best_policy)


def explored(n, seed, policy=None, epsilon=EPSILON, **options):
    return simulate.restaurant(
        n, seed=seed, policy=policy or best_policy(), epsilon=epsilon, noise=NOISE, **options
    )


def covers(evaluation, truth):
    return evaluation.interval[0] <= truth <= evaluation.interval[1]


def own_policy(seeds):
    """The policy that 1,000 dialogues were logged around."""
    truth = simulate.true_score(best_policy())
    for propensities in ("logged", "estimated"):
        logs = (explored(1000, seed) for seed in seeds)
        logs = (log if propensities == "logged" else replace(log, propensity=None) for log in logs)
        results = [tctl.evaluate(best_policy(), log, randomised=True, warn=False) for log in logs]
        yield {
            "propensities": propensities,
            "runs": len(results),
            "reliable": sum(result.reliable for result in results),
            "reliable and covering": sum(result.reliable and covers(result, truth) for result in results),
        }


def logger_table(logger):
    """The logger as a dict of probabilities, which a policy falls back on where it has no advice."""
    return around(best_policy(), 1 if logger == "uniform" else EPSILON)


def around(usual, epsilon):
    actions = simulate.restaurant(1).actions.columns[0].spellings
    return {
        state: {action: epsilon / len(actions) + (1 - epsilon) * (action == choice) for action in actions}
        for state, choice in usual.items()
    }


def deployed(policy, logger, *, by_act=False):
    """The true score of a system that takes a policy's advice, and otherwise behaves as it did."""

    def rule(state):
        if by_act or not hasattr(policy, "changes"):
            advice = policy.act(state)
        else:
            advice = policy.changes(state) and policy.probabilities(state)
        return advice or logger[tuple(state.values())]

    return simulate.true_score(rule)


def learnt_policies(seeds):
    """Greedy and safe policies from 100 to 3,000 other dialogues. The log that judges them is uniform, or
    ε-greedy around the best policy or the model's greedy one, and half the time has no propensities."""
    loggers = [logger_table("uniform"), logger_table("ε-greedy")]
    for n in SIZES:
        answers = []
        for seed in seeds:
            rng = np.random.default_rng([seed, n])
            training = explored(
                int(rng.choice(SIZES)), int(rng.integers(1 << 62)), loggers[rng.integers(2)], 0
            )
            model = (tctl.AdditiveReward, tctl.TCTL)[rng.integers(2)]().fit(training, warn=False)
            greedy = model.greedy_policy
            own = {key: greedy.act(dict(zip(SLOTS, key, strict=True))) or "close" for key in best_policy()}
            logger = [*loggers, around(own, EPSILON)][rng.integers(3)]
            log = explored(n, int(rng.integers(1 << 62)), logger, 0)
            log = replace(log, propensity=None) if rng.integers(2) else log
            for policy in (greedy, model.policy):
                result = tctl.evaluate(policy, log, randomised=True, warn=False)
                answers.append(
                    (result.reliable, result.changed > 0, covers(result, deployed(policy, logger)))
                )
        # A policy that changes nothing is too easy a case to count.
        reliable, _, covering = np.array([answer for answer in answers if answer[1]], bool).reshape(-1, 3).T
        yield {
            "dialogues": n,
            "policies with a change": len(reliable),
            "reliable": int(reliable.sum()),
            "covering": int((reliable & covering).sum()),
            "covering, of the unreliable": int((~reliable & covering).sum()),
        }


def safety(seeds):
    """True gains over the logger. The safe policy is followed both by `probabilities` and by `act`."""
    for name in ("uniform", "ε-greedy"):
        logger = logger_table(name)
        logged = simulate.true_score(logger)
        for n in SIZES:
            gains = []
            for seed in seeds:
                methods = list(tctl.rewards.METHODS.values())
                model = methods[seed % len(methods)]().fit(explored(n, seed, logger, 0), warn=False)
                safe = [deployed(model.policy, logger, by_act=by_act) for by_act in (False, True)]
                gains.append(np.array([*safe, deployed(model.greedy_policy, logger)]) - logged)
            losses = (np.array(gains) < -0.25).sum(axis=0).tolist()
            yield {
                "logger": name,
                "dialogues": n,
                "runs": len(gains),
                "safe loses": max(losses[:2]),
                "greedy loses": losses[2],
                "safe gain": np.mean(gains, axis=0)[0],
                "greedy gain": np.mean(gains, axis=0)[2],
            }


def frequent_states():
    """The three states that the most dialogues pass through before every slot is filled."""
    visits = tctl.TCTL().fit(explored(20_000, 0), warn=False).greedy_policy.table()
    states = (tuple(row[slot] for slot in SLOTS) for row in visits)
    return [state for state in states if "empty" in state][:3]


def planted(seeds):
    """One bad action in a frequent state: hanging up, or reading back a slot that is empty."""
    for state in frequent_states():
        for bad in ("close", f"confirm_{SLOTS[state.index('empty')]}"):
            logger = best_policy() | {state: bad}
            before, first, better = simulate.true_score(logger, epsilon=EPSILON), 0, 0
            after = cache(lambda action: simulate.true_score(logger | {state: action}, epsilon=EPSILON))  # noqa: B023
            for seed in seeds:
                advice = tctl.advise(explored(2000, seed, logger), seed=seed, warn=False)
                if advice and tuple(advice[0].state.values()) == state and advice[0].current == bad:
                    first += 1
                    better += after(advice[0].proposed) - before > (after(best_policy()[state]) - before) / 2
            yield {
                "state": " ".join(state),
                "planted": bad,
                "true cost": after(best_policy()[state]) - before,
                "runs": len(seeds),
                "first": first,
                "and regains half": better,
            }


def shuffled(seeds):
    """Scores that are noise."""
    for name in ("uniform", "ε-greedy"):
        logger, advised, changed = logger_table(name), 0, 0
        for seed in seeds:
            log = explored(2000, seed, logger, 0)
            log = log.with_scores(np.random.default_rng([seed, 1]).permutation(log.score))
            advised += bool(tctl.advise(log, seed=seed, warn=False))
            changed += bool(len(tctl.TCTL().fit(log, warn=False).policy.table()))
        yield {"logger": name, "runs": len(seeds), "advise says anything": advised, "policy changes": changed}


CHECKS = {check.__name__: check for check in (own_policy, learnt_policies, safety, planted, shuffled)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=", ".join(CHECKS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.checks:
        rows = list(CHECKS[name](range(args.first_seed, args.first_seed + args.runs)))
        print(
            CHECKS[name].__doc__, tctl.Table({key: [row[key] for row in rows] for key in rows[0]}), sep="\n"
        )
