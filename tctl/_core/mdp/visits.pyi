from tctl._util.types import Codes, Floats, Integers, Offsets, Steps

def sum_by_dialogue(steps: Steps, offsets: Offsets, per_move: Floats, times: Floats | None) -> Floats: ...
def tally(
    steps: Steps,
    offsets: Offsets,
    order: Integers,
    column: Codes,
    row_of_move: Codes,
    weight: Floats,
    times: Floats | None,
    first: Offsets,
    columns: Codes,
    totals: Floats,
) -> None: ...
def propensity_sums(
    steps: Steps, offsets: Offsets, propensity: Floats, weight: Floats, no_choice: float, n_moves: int
) -> Floats: ...
def reach_sums(
    steps: Steps, offsets: Offsets, propensity: Floats, chance: Floats, weight: Floats, n_moves: int
) -> Floats: ...
