from tctl._util.types import Codes, Floats, Offsets, Steps

def moments(
    steps: Steps,
    offsets: Offsets,
    at_end: Floats,
    per_turn: Floats | None,
    weight: Floats | None,
    discount: float,
    n_moves: int,
) -> Floats: ...
def leads(
    steps: Steps,
    offsets: Offsets,
    at_end: Floats,
    per_turn: Floats | None,
    weight: Floats | None,
    discount: float,
    fold: Codes,
    leverage: Floats,
    usual: Floats,
    foreseen: Floats,
) -> Floats: ...
