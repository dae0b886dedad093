"""A workbook's sheets as rows of text."""

import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from clear_hpv_assets.errors import UserError

SUFFIXES = (".xlsx", ".xlsm", ".xls")
MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 10_000_000

_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


@dataclass(frozen=True)
class Worksheet:
    rows: list[list[str]]
    spans: dict[int, list[range]]
    """By row, from 0: the columns of each merged cell."""


def read_sheets(path: Path, data: bytes) -> dict[str, Worksheet]:
    """The visible sheets of the workbook `data`, each from its cell A1."""
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):
            _check_size(path, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return {
            sheet.name: _grid(book.get_sheet_by_name(sheet.name, load_merged_cells=True))
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise UserError(
            f"{path} does not open as a workbook ({error}). Save it again as .xlsx with no "
            "password, or rename it to .csv if it is text."
        ) from error


def _check_size(path: Path, data: bytes) -> None:
    """The reader allocates the rectangle around a sheet's cells, so one stray cell can sink it."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise UserError(
                f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e6:g} MB. "
                "Save the sheet that you need on its own."
            )
        for part in parts:
            cells = _FILLED_CELL.findall(archive.read(part))
            letters = max((column.rjust(3, b"@") for column, _ in cells), default=b"@@@")
            width = sum((letter - ord("@")) * 26**i for i, letter in enumerate(letters[::-1]))
            height = max((int(row) for _, row in cells), default=0)
            if width * height > MAX_CELLS:
                raise UserError(
                    f"{path} has a sheet of {height:,} rows by {width:,} columns, past the limit "
                    f"of {MAX_CELLS:,} cells. Delete stray cells outside the table."
                )


def _grid(sheet: CalamineSheet) -> Worksheet:
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    spans: dict[int, list[range]] = {}
    # A cell merged down several rows speaks for each of them.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for i, row in enumerate(rows[top : bottom + 1], top):
            if left < len(row):
                row[left] = rows[top][left]
                spans.setdefault(i, []).append(range(left, min(right + 1, len(row))))
    return Worksheet(rows, spans)


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
