from tctl._util.types import Codes, Floats, Offsets, Steps

def weighted_sums(
    steps: Steps,
    offsets: Offsets,
    fold: Codes,
    start_weight: Floats,
    chance: Floats,
    propensity: Floats,
    modelled: Floats,
    paid: Floats | None,
    at_end: Floats,
    longest: int,
) -> tuple[Floats, Floats, Floats, Floats]: ...
