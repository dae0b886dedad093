"""Workbooks in which text stays text: no id becomes a number or a date, and no name a formula."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import IO, Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from clear_hpv_assets.errors import UserError

MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _LARGEST_WHOLE = 1_048_575, 16_384, 32_767, 10**15

Rows = Sequence[Sequence[Any]]
"""The header first."""


def write_workbook(file: IO[bytes], sheets: Mapping[str, Rows]) -> None:
    for rows in sheets.values():
        _check_fits(rows)
    book = Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.freeze_panes = "A2"
        for row in rows:
            sheet.append([_cell(sheet, value) for value in row])
    book.save(file)


def with_header(records: Iterable[Mapping[str, Any]]) -> Rows:
    rows = list(records)
    return [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []


def _check_fits(rows: Rows) -> None:
    texts = (str(value) for row in rows for value in row if isinstance(value, str | list | dict))
    if (
        len(rows) > MOST_ROWS + 1
        or len(rows[0]) > _MOST_COLUMNS
        or any(len(text) > _LONGEST_TEXT for text in texts)
    ):
        raise UserError(
            f"A sheet holds {MOST_ROWS:,} rows, and a cell {_LONGEST_TEXT:,} characters. Ask for "
            "less, or write Parquet."
        )


def _cell(sheet: Any, value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and abs(value) < _LARGEST_WHOLE):
        return value
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
    cell.data_type, cell.number_format = "s", "@"
    return cell
