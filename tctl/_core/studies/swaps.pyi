from tctl._util.types import Codes, Floats, Integers, Offsets

def rotated_sums(
    starts: Offsets,
    stops: Offsets,
    place: Codes,
    weight: Floats,
    part_ends: Offsets,
    scores: Floats,
    n_rotations: int,
) -> Floats: ...
def bundled_sums(
    starts: Offsets,
    stops: Offsets,
    place: Codes,
    weight: Floats,
    bundle: Codes,
    scores: Floats,
    n_bundles: int,
) -> tuple[Floats, Offsets, Offsets]: ...
def best_swaps(
    first: Integers,
    current: Integers,
    proposed: Integers,
    size: Floats,
    count: Floats,
    q: Floats,
    total: Floats,
    squares: Floats,
) -> Offsets: ...
