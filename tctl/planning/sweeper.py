"""Runs the kernels one sweep at a time, in threads if large, so that Ctrl-C is heard between sweeps."""

from tctl.planning.arrays import CheckedMdp, over_states

# A sweep's least and greatest change of a value, and its number of switches of action.
Change = tuple[float, float, int]


class Sweeper:
    def __init__(self, mdp: CheckedMdp, n_threads: int | None) -> None:
        self.mdp, self.planner = mdp, mdp.planner
        self.back_up = over_states(mdp.planner.back_up, _merge, mdp.n_states, mdp.n_entries, n_threads)
        self.step = over_states(
            mdp.planner.follow, _merge, mdp.n_states, mdp.n_entries // mdp.n_actions, n_threads
        )

    def extrapolate(self, low: float, high: float) -> tuple[float, float]:
        """After a sweep: what to add to every value, and how far from its limit that leaves any of them."""
        least, greatest = self.mdp.least_discount, self.mdp.greatest_discount
        near, far = least / (1 - least), greatest / (1 - greatest)
        below, above = low * (near if low > 0 else far), high * (far if high > 0 else near)
        if near < 0.9 * far:
            # Episodes end at different rates, so the states do not share their error.
            return 0.0, max(above, -below)
        return (above + below) / 2, (above - below) / 2

    def follow(self, wanted: float, most_steps: int) -> float:
        """Step the policy until its values' error, which is returned, is at most `wanted`."""
        step, advance = self.step, self.planner.advance
        for _ in range(most_steps // 2):
            step()
            advance()
            low, high, _ = step()
            advance()
            shift, error = self.extrapolate(low, high)
            if error <= wanted:
                break
        self.planner.shift(shift)
        return error


def _merge(changes: list[Change]) -> Change:
    lows, highs, switches = zip(*changes, strict=True)
    return min(lows), max(highs), sum(switches)
