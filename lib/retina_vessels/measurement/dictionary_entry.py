"""The type of a data dictionary's entries."""

from typing import NamedTuple


class ColumnDefinition(NamedTuple):
    """The unit of a table's column (empty for text and pure numbers), and what it holds."""

    unit: str
    definition: str
