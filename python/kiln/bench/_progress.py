"""A sweep's progress, on standard error."""

import time
from typing import TextIO

_QUIET_SECONDS = 3  # a pipe gets nothing from a run shorter than this
_REDRAW_SECONDS = 0.1
_WIDTH = 24


class Progress:
    """A bar that redraws itself in a terminal, and elsewhere a line for each point."""

    def __init__(self, stream: TextIO, points: int) -> None:
        self._stream, self._points, self._done = stream, points, 0
        self._terminal = stream.isatty()
        self._start = self._drawn = time.monotonic()

    def within_point(self, share: float) -> None:
        if self._terminal and time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._drawn = time.monotonic()
            filled = int(_WIDTH * (self._done + share) / self._points)
            self._write(f"\r[{'#' * filled:.<{_WIDTH}}] point {self._done + 1} of {self._points}")

    def next_point(self) -> None:
        self._done += 1
        if not self._terminal and self._points > 1 and time.monotonic() - self._start > _QUIET_SECONDS:
            self._write(f"measured point {self._done} of {self._points}\n")

    def close(self) -> None:
        if self._terminal:
            self._write("\r\033[K")

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
