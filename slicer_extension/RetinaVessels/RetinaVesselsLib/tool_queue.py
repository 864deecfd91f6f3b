"""Runs a grader's commands in the order of input, whatever the server's latency."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable, NamedTuple

from .client import OnError, OnSuccess
from .interfaces import Action, View
from .schemas import RequestError

# The server understood the click and rejected it, so a retry would fail again.
REJECTED_STATUS = 422


class _Task(NamedTuple):
    start: Action
    # A submission is cancelled if an earlier task fails.
    is_submission: bool = False


class ToolQueue:
    """A FIFO queue with one task in progress. A closed queue ignores late replies."""

    def __init__(self, view: View) -> None:
        self.is_open = True
        self._view = view
        self._tasks: deque[_Task] = deque()
        # Tasks that failed without a rejection, until they are retried or discarded.
        self._failed_tasks: list[_Task] = []

    @property
    def is_busy(self) -> bool:
        """Whether a task is in progress."""
        return bool(self._tasks)

    @property
    def has_failed_tasks(self) -> bool:
        """Whether any task is waiting for a retry."""
        return bool(self._failed_tasks)

    def enqueue_action(self, action: Action, is_submission: bool = False) -> None:
        """Run the synchronous `action` after all earlier tasks."""

        def run_action() -> None:
            action()
            self._finish_task()

        self._enqueue_tasks([_Task(run_action, is_submission)])

    def enqueue_request(
        self, send_request: Callable[[OnSuccess, OnError], None], apply_reply: OnSuccess
    ) -> None:
        """Call `send_request` after all earlier tasks, and pass its result to `apply_reply`."""

        def handle_reply(reply: Any) -> None:
            if self.is_open:
                apply_reply(reply)
                self._finish_task()

        self._enqueue_tasks([_Task(lambda: send_request(handle_reply, self._handle_error))])

    def discard_failed_tasks(self) -> None:
        """Abandon the tasks that are waiting for a retry."""
        self._failed_tasks = []

    def _handle_error(self, error: RequestError) -> None:
        if not self.is_open:
            return
        tasks = [task for task in self._tasks if not task.is_submission]
        text = error.message + (" Nothing was submitted." if len(tasks) < len(self._tasks) else "")
        self._tasks.clear()
        if error.status == REJECTED_STATUS:
            self._view.show_error(text)
            self._enqueue_tasks(tasks[1:])
        else:
            self._failed_tasks += tasks
            self._view.show_error(text, self._retry_failed_tasks)

    def _retry_failed_tasks(self) -> None:
        tasks, self._failed_tasks = self._failed_tasks, []
        self._enqueue_tasks(tasks)

    def _enqueue_tasks(self, tasks: list[_Task]) -> None:
        was_idle = not self._tasks
        self._tasks.extend(tasks)
        if was_idle:
            self._start_task()

    def _finish_task(self) -> None:
        self._tasks.popleft()
        self._start_task()

    def _start_task(self) -> None:
        if self._tasks and self.is_open:
            self._tasks[0].start()
