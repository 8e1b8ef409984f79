from collections.abc import Sequence

from tctl._util.types import Codes, Integers

def number(
    columns: Sequence[Integers], sizes: Sequence[int], n: int, span: int
) -> tuple[Codes, Integers]: ...
