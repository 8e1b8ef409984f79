from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tctl._core.content.listener import Listener
from tctl._core.content.words import TextColumn
from tctl._util.types import Codes, Floats, Offsets

class CallColumns:
    def __init__(
        self,
        offsets: Offsets,
        names: TextColumn,
        arguments: TextColumn,
        results: TextColumn,
        failed: NDArray[np.uint8],
        is_late: NDArray[np.uint8],
    ) -> None: ...

class ContentLog:
    def __init__(
        self,
        offsets: Offsets,
        steps: NDArray[np.uint32],
        labels: Codes,
        tasks: NDArray[np.uint32],
        texts: Sequence[TextColumn],
        openings: Sequence[TextColumn | None],
        calls: CallColumns | None,
        numbers: Floats,
        opening_numbers: Floats,
    ) -> None: ...
    def sizes(self, dialogues: Offsets) -> Offsets: ...
    def features(
        self, listener: Listener, dialogues: Offsets, lengths: Offsets, closings: Offsets
    ) -> tuple[Offsets, NDArray[np.uint32], NDArray[np.float32]]: ...
    def trace(self, listener: Listener, dialogues: Offsets, weights: NDArray[np.float32]) -> Floats: ...

def values(trace: Floats, done: NDArray[np.uint8], curves: Mapping[str, Any]) -> Floats: ...
