"""Ctrl-C and SIGTERM as exceptions that never arrive in the middle of a step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bev.ranks import gather

_SIGNAL_EXIT_BASE = 128  # a shell reports death by a signal as this plus its number


class Interrupts:
    """Inside, Ctrl-C raises `KeyboardInterrupt` and SIGTERM `SystemExit`.

    The earlier handlers come back afterwards.
    """

    def __init__(self) -> None:
        self._received = 0  # the signal's number, once one has come
        self._is_holding = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._earlier[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A first signal takes effect at the block's end, in every process of the job.

        A second one does not wait.
        """
        self._is_holding = True
        try:
            yield
            self._received = max(gather(self._received))
        except RuntimeError:
            if not self._received:  # otherwise the same signal has ended a loader process or a peer
                raise
        finally:
            self._is_holding = False
        if self._received:
            raise _exception_for(self._received)

    def _receive(self, number: int, _: object) -> None:
        waits = self._is_holding and not self._received
        self._received = number
        if not waits:
            raise _exception_for(number)


def _exception_for(number: int) -> BaseException:
    if number == signal.SIGINT:
        return KeyboardInterrupt()
    return SystemExit(_SIGNAL_EXIT_BASE + number)
