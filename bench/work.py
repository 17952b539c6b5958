"""One computation at one size, in the forms that the contenders take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

random = np.random.default_rng(0)


def aligned(values: NDArray[Any]) -> NDArray[Any]:
    """A copy that starts on a cache line, as PyTorch's and ONNX Runtime's tensors do."""
    spare = np.empty(values.nbytes + 64, np.uint8)
    copy = spare[-spare.ctypes.data % 64 :][: values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


def normal(*shape: int) -> NDArray[np.float32]:
    return aligned(random.standard_normal(shape, np.float32))


@dataclass
class Work:
    name: str
    model: Path
    function: Callable[..., Any]
    """The same in PyTorch."""
    inputs: dict[str, NDArray[Any]]
    shape: tuple[int, ...]
    """Of the result."""
    dims: dict[str, int] = field(default_factory=dict)
    """In the order in which the inputs first have them."""
    refresh: Callable[[], object] = lambda: None
    """Puts other values into the inputs."""
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        self.out = aligned(np.zeros(self.shape, np.float32))


def fresh_ids(ids: NDArray[np.int64], rows: list[int], row_bytes: int) -> Callable[[], None]:
    """Cycles `ids` through so many sets that the rows of one are in no cache by its next turn."""
    count = max(2, (256 << 20) // (ids.size * row_bytes))
    sets = random.integers(np.array(rows)[:, None], size=(count, *ids.shape))
    number = 0

    def refresh() -> None:
        nonlocal number
        number += 1
        ids[...] = sets[number % count]

    refresh()
    return refresh
