from tctl._util.types import Floats, Integers

def add_onsets(
    event: Integers,
    row: Integers,
    stage: Integers,
    since: Integers,
    reach: Integers,
    values: Floats,
    cases: Floats,
    changes: Floats,
) -> None: ...
