"""Type aliases for the arrays that modules exchange."""

from typing import Any

from numpy.typing import NDArray

# H×W×3 uint8, in RGB order.
RgbImage = NDArray[Any]
# H×W bool.
Mask = NDArray[Any]
# float32, H×W unless documented otherwise.
FloatArray = NDArray[Any]
