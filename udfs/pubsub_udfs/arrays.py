"""Names for the array types that kernels exchange."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
# Bitsets are signed words, since Numba turns arithmetic on mixed signs into floats.
Bits: TypeAlias = NDArray[np.int64]
