"""Forgetting the rows of a window whose weights have decayed to nothing."""

import numpy as np

from ..runtime.jit import kernel
from ..runtime.views import Integers


@kernel
def cut_to_horizon(
    starts: Integers, stops: Integers, clock: Integers, used: Integers, horizon: float, least: int, cut: Integers
) -> None:
    """cut = the windows' starts, moved past rows that are over `horizon` ticks older than their latest usable one.

    ``used[t]`` counts the usable rows before position t, and a window keeps `least` of them. The starts move in
    strides of that length, so that few differ, and a window reaches back at most about twice as far.
    """
    stride = previous = oldest = position = 0
    for window in range(len(starts)):
        while position < stops[window]:
            if used[position + 1] > used[position]:
                age = np.uint64(clock[position] - clock[stride])  # Vast, where a new group sets the clock back.
                if age >= horizon:
                    previous, stride = position if age >= 2.0 * horizon else stride, position
            position += 1
        while oldest < position and used[position] - used[oldest + 1] >= least:
            oldest += 1
        cut[window] = max(starts[window], min(previous, oldest))
