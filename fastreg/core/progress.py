"""What a long call shows: a bar, and a line if it has to compile."""

import math
import sys
import time
from types import TracebackType
from typing import Any, Self

from numba.core import event
lazy from tqdm import tqdm

_PROGRESS_DELAY, _QUIET = 2.0, 5.0


def _is_watched(show: bool | None) -> bool:
    """Whether a call with this ``progress=`` may write to the screen."""
    return bool("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())) if show is None else show


class _CompileNotice(event.Listener):
    """Says why a call pauses. Kernels that are compiled in close succession get one line."""

    show: bool | None = None
    quiet_until = 0.0

    def expect(self, show: bool | None) -> None:
        """A call with this ``progress=`` has begun."""
        self.show, self.quiet_until = show, 0.0

    def on_start(self, compiling: Any) -> None:
        is_ours = str(compiling.data["dispatcher"].py_func.__module__).startswith("fastreg.")
        if is_ours and time.monotonic() > self.quiet_until and _is_watched(self.show):
            print("fastreg is compiling what this call needs. That happens once: the code is kept.", file=sys.stderr)
            self.quiet_until = math.inf

    def on_end(self, compiling: Any) -> None:
        if self.quiet_until:
            self.quiet_until = time.monotonic() + _QUIET


COMPILE_NOTICE = _CompileNotice()
event.register("numba:compile", COMPILE_NOTICE)


class Progress:
    """A context that shows a bar: at once, never, or with ``show=None`` after two seconds on a screen."""

    def __init__(self, show: bool | None, total: int | None, unit: str) -> None:
        self.show, self.total, self.unit = show, total, unit
        self.due = time.monotonic() + (0.0 if show else _PROGRESS_DELAY)
        self.bar: Any = None

    def reach(self, done: int) -> None:
        """Report how many units are done."""
        if self.bar is None:
            if self.show is False or time.monotonic() < self.due:
                return
            self.due = float("inf")
            if not _is_watched(self.show):
                return
            self.bar = tqdm(total=self.total, initial=done, unit=f" {self.unit}", unit_scale=True, leave=False)
        self.bar.update(done - self.bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.bar is not None:
            self.bar.close()
