"""Messages, tables and progress bars. No text is interpreted as markup."""

import logging
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn
from rich.table import Table

_stdout = Console(markup=False, highlight=False, emoji=False)
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)


def print_message(text: str) -> None:
    """Print a result to standard output."""
    _stdout.print(_escape_control_characters(text), soft_wrap=True)


def print_notice(text: str) -> None:
    """Print a warning or a progress message to standard error."""
    _stderr.print(_escape_control_characters(text), soft_wrap=True)


def print_error(text: str) -> None:
    """Print `error: <text>` to standard error."""
    _stderr.print(_escape_control_characters(f"error: {text}"), style="red", soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to standard output."""
    table = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(_escape_control_characters(str(cell)) for cell in row))
    _stdout.print(table)


def create_progress_bar() -> Progress:
    """Create a progress bar on standard error, disabled unless that is a terminal."""
    _, bar, percentage, remaining = Progress.get_default_columns()
    title = TextColumn("{task.description}", markup=False)
    return Progress(
        title, bar, percentage, remaining, console=_stderr, disable=not _stderr.is_terminal
    )


class ConsoleHandler(logging.Handler):
    """A logging handler that prints above a running progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print_notice(self.format(record))


def _escape_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
