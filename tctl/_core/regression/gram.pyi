from tctl._util.types import Codes, Floats, Offsets, Steps

def accumulate(
    steps: Steps,
    offsets: Offsets,
    outcome: Steps,
    score: Floats,
    dialogues: Offsets,
    weights: Floats,
    columns: Codes,
    n_columns: int,
    n_outcomes: int,
) -> Floats: ...
def descend(system: Floats, target: Floats, lowest: Floats, n_sweeps: int) -> Floats: ...
