from collections.abc import Callable
from typing import Any

def split_cells(
    text: memoryview, separator: int, width: int, kept: list[int], allocate: Callable[[int], Any]
) -> tuple[int, int, list[tuple[Any, Any]]]: ...
