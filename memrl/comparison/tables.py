"""Formats tables as terminal text, Markdown or CSV, escaping user-supplied text for each format."""

import csv
import io
import itertools
import math
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from memrl.comparison.statistics import Estimate

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")  # _ inside a word is literal
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]")
_SECTION_COLUMN = 0
_LABEL_COLUMN = 1
_COLUMN_GAP = "  "
_MAX_DECIMALS = 6


@dataclass(frozen=True)
class Table:
    """A table of strings. The first column groups the rows into sections, and the second labels each row.

    `str(table)` formats it for a terminal. Empty columns are omitted.

    Attributes:
        rows: The cells of each row, by column heading.
    """

    rows: list[dict[str, str]]

    def __str__(self) -> str:
        header, *rows = self._build_cells()
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        header[_SECTION_COLUMN] = ""  # sections are printed as subheadings, not as a column
        blocks = []
        for columns in _wrap_columns(widths):
            lines = []
            for cells in (header, *rows):
                lines.append(cells[_SECTION_COLUMN])
                padded_cells = [_COLUMN_GAP + cells[column].ljust(widths[column]) for column in columns]
                lines.append("".join(padded_cells).rstrip())
            blocks.append("\n".join(line for line in lines if line))
        return "\n\n".join(blocks)

    def markdown(self) -> str:
        """Return the table in Markdown."""
        cells = self._build_cells()
        header, *rows = (f"| {' | '.join(map(escape_markdown, row))} |" for row in cells)
        separator = "|---" * len(cells[0]) + "|"
        return "\n".join([header, separator, *rows])

    def _build_cells(self) -> list[list[str]]:
        """Return the header and the rows. Only the first row of a section has the section's name."""
        headings = dict.fromkeys(heading for row in self.rows for heading in row)
        header = [heading for heading in headings if any(row.get(heading) for row in self.rows)]
        rows = [[escape_unprintable(row.get(heading, "")) for heading in header] for row in self.rows]
        for row, previous_row in itertools.pairwise(reversed(rows)):
            if row[_SECTION_COLUMN] == previous_row[_SECTION_COLUMN]:
                row[_SECTION_COLUMN] = ""
        return [[escape_unprintable(heading) for heading in header], *rows]


def _wrap_columns(widths: list[int]) -> list[list[int]]:
    """Split the column indices into blocks that fit the terminal. Each block repeats the label column."""
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    first_data_column = _LABEL_COLUMN + 1
    blocks = [[_LABEL_COLUMN, first_data_column]]
    for column in range(first_data_column + 1, len(widths)):
        if sum(len(_COLUMN_GAP) + widths[index] for index in (*blocks[-1], column)) > max_width:
            blocks.append([_LABEL_COLUMN])
        blocks[-1].append(column)
    return blocks


def escape_unprintable(text: str) -> str:
    """Escape control characters, which could break a line or be interpreted by a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escape_markdown(text: str) -> str:
    """Escape control characters and Markdown syntax."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_unprintable(text))


def format_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return the rows as CSV, with the keys of the first row as the header."""
    formatted_rows = [{name: _format_csv_cell(value) for name, value in row.items()} for row in rows]
    output = io.StringIO()
    writer = csv.DictWriter(output, list(formatted_rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(formatted_rows)
    return output.getvalue()


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        prefix = "'" if _SPREADSHEET_FORMULA.match(value) else ""
        return prefix + escape_unprintable(value)
    return f"{value:.10g}" if isinstance(value, float) else value


def format_number(value: float, scale: float | None = None) -> str:
    """Format `value` with the decimals that give `scale`, by default `value`, three significant digits."""
    magnitude = abs(scale or value)
    decimals = max(0, 2 - math.floor(math.log10(magnitude))) if magnitude else 0
    return f"{value:z,.{decimals}f}" if decimals <= _MAX_DECIMALS else f"{value:z.3g}"


def format_estimate(estimate: Estimate | None, scale: float | None = None, percent: bool = False) -> str:
    """Return `value (low to high)`, only the value if there is no interval, or "" for None."""
    if estimate is None:
        return ""
    numbers = [number for number in estimate if number is not None]
    if percent:
        value, *bounds = (f"{100 * number:.1f}" for number in numbers)
        value += "%"
    else:
        scale = scale or max(map(abs, numbers))
        value, *bounds = (format_number(number, scale) for number in numbers)
    return f"{value} ({' to '.join(bounds)})" if bounds else value


def make_estimate_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    """Return the CSV columns `NAME`, `NAME_low` and `NAME_high`."""
    value, low, high = estimate or (None, None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}
