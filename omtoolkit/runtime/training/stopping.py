"""Asking long work to stop, from another thread."""

import threading


class Stopped(Exception):
    """Unwinds the work to whoever owns the signal."""


class StopSignal(threading.Event):
    def check(self) -> None:
        """Call it wherever the work can be dropped without harm."""
        if self.is_set():
            raise Stopped
