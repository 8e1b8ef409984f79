from typing import Any

from tctl._util.types import Codes, Offsets

N_BUCKETS: int
UNSPACED: tuple[tuple[int, int], ...]

class TextColumn:
    def __init__(self, array: Any) -> None: ...

def ngram_buckets(texts: TextColumn, start: int, stop: int) -> tuple[Codes, Offsets]: ...
def name_hash(name: str) -> int: ...
