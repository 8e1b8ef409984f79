from tctl._util.types import Codes, Floats, Integers, Offsets, Steps

def count(
    steps: Steps,
    offsets: Offsets,
    at_end: Floats,
    per_turn: Floats | None,
    weight: Floats | None,
    dialogues: Integers | None,
    part: Codes,
    target: Codes,
    out: Floats,
) -> None: ...
def add_rows(rows: Floats, target: Codes, out: Floats) -> None: ...
def drop_dead_ends(graph: object, sums: Floats) -> None: ...
def greedy(graph: object, sums: Floats, gamma: float, q: Floats) -> Offsets: ...
def plan(
    graph: object, sums: Floats, gamma: float, reward: Floats | None
) -> tuple[Offsets, Floats, Floats]: ...
def follow(graph: object, sums: Floats, gamma: float, policy: Offsets, temper: bool) -> Floats: ...
