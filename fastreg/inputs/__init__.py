"""From what users hold (arrays, frames, formulas, keys) to one checked `Problem`."""
