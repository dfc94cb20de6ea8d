"""The refusal of ops that are not built."""

from collections.abc import Callable
from typing import NoReturn

# Keras has a formula of its own for each of these, which it uses if a back end has none.
_COMPOSED_BY_KERAS = """
    allclose angle argpartition array_split blackman cbrt copysign corrcoef correlate cov deg2rad
    diagflat dsplit dstack exp2 fabs fliplr flipud float_power fmax fmin fmod gcd geomspace hamming
    hanning histogram hsplit hypot lgamma nanargmax nanargmin nancumprod
    nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar
    rad2deg rms_normalization squareplus vsplit
"""


def refusing(module: str) -> Callable[[str], Callable[..., NoReturn]]:
    """A module's __getattr__. Keras looks some ops up as it is imported, so only a call fails."""

    def look_up(name: str) -> Callable[..., NoReturn]:
        if name.startswith("_") or name in _COMPOSED_BY_KERAS.split():
            raise AttributeError(name)

        def refuse(*_: object, **__: object) -> NoReturn:
            raise NotImplementedError(f"cohort has no op {module}.{name}")

        return refuse

    return look_up
