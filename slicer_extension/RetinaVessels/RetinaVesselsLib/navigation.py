"""Discards the replies to navigations that a later one has superseded."""

from __future__ import annotations

from typing import Any, Callable

from .client import OnError
from .interfaces import Action, View


class Navigation:
    """A navigation is a connection, a submission or the opening of an image."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._navigation_id = 0

    def start_navigation(self, message: str) -> None:
        """Supersede the current navigation, and show `message`."""
        self.cancel_navigation()
        self._view.show_message(message)

    def cancel_navigation(self) -> None:
        """Ignore all later replies to the current navigation."""
        self._navigation_id += 1

    def guard_callback(self, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """Return a wrapper of `callback` that does nothing once another navigation has started."""
        navigation_id = self._navigation_id
        return lambda reply: callback(reply) if navigation_id == self._navigation_id else None

    def create_error_handler(self, retry: Action, prefix: str = "") -> OnError:
        """Return a guarded callback that shows `prefix` and the error, and offers `retry`."""
        return self.guard_callback(
            lambda error: self._view.show_error(prefix + error.message, retry)
        )
