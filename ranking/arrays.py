"""The kinds of array that ranking works on."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Matrix = NDArray[np.float64]
Vectors = NDArray[np.float32]
Flags = NDArray[np.bool_]
Groups = NDArray[np.int8]  # each item's tone; the last group is the unlabelled items
Integers = NDArray[np.int64]
Positions = NDArray[np.int64]  # among the candidates
