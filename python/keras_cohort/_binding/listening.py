"""Lets a listener write down the calls that this thread makes of the library."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Listening(threading.local):
    listener: Any = None


listening = _Listening()


def heard_as(method: str) -> Callable[[F], F]:
    """While there is a listener, its method gets the function and the arguments, and makes the
    call itself."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            listener = listening.listener
            if listener is None or not listener.is_recording():
                return function(*args, **kwargs)
            return getattr(listener, method)(function, *args, **kwargs)

        return cast(F, call)

    return decorate
