"""Names for NumPy arrays. They stand alone so that a robot's client loads nothing else for them."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
