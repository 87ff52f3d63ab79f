"""Short names for numpy array types, and a base class that makes a dataclass's arrays read-only."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


class ReadOnlyArrays:
    """A base for dataclasses whose arrays must not change.

    A solver is handed the very campaign that will check its plan, so it must not be able to alter it.
    """

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
