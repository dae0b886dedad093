"""A CSV, TSV or workbook as a header and rows of text, with the header found by its names."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from clear_hpv_assets.cohorts import workbook
from clear_hpv_assets.cohorts.text import read_bytes, read_text
from clear_hpv_assets.cohorts.values import did_you_mean, is_missing, name_key
from clear_hpv_assets.errors import UserError, listing

MAX_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 5_000
HEADER_WITHIN_ROWS = 100

_MOST_LINES = 5 * MAX_ROWS
_DELIMITERS = ",\t;|"
_EMPTY_LINES = re.compile(r'\n(?:(?:[ \t,;|\xa0]++|"")*+\n){4}((?:[\s,;|]++|"")*+)')

Lines = dict[int, str]
"""By number, from 1."""


@dataclass(frozen=True, eq=False)
class Row:
    number: int
    """Its line in a text file, or its row in a sheet, from 1."""
    cells: list[str]
    spans: Sequence[range] = ()
    """The columns of each of its merged cells."""

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str | None
    """None for a workbook."""
    header_spans: Sequence[range] = ()
    later_headers: Sequence[Row] = ()
    """Rows that name columns again, as where two tables are stacked."""

    def column(self, name: str, key: str) -> int:
        """The position of the column `name`, which the cohort file gives under `key`."""
        alike = [i for i, own in enumerate(self.header) if _column_key(own) == _column_key(name)]
        found = [i for i in alike if self.header[i] == name] or alike
        if not found:
            names = list(filter(None, self.header))
            raise UserError(
                f"{self.path} has no column {name!r}, which `{key}` names."
                f"{did_you_mean(name, names)} Its columns are {listing(map(repr, names), 20)}."
            )
        if any(row[i] != row[found[0]] for i in found[1:] for row in self.rows):
            raise UserError(
                f"{self.path} has {len(found)} different columns called {name!r}, which `{key}` "
                "names. Rename all but one."
            )
        self._refuse_merged(found[0])
        self._refuse_moved(found[0])
        self._refuse_shifted(found[0])
        return found[0]

    def _refuse_merged(self, column: int) -> None:
        for span in self.header_spans:
            if span.start == column and any(row[i] for i in span[1:] for row in self.rows):
                raise UserError(
                    f"{self.path}: the name {self.header[column]!r} is merged across {len(span)} "
                    "columns. Unmerge it, and give each column a name of its own."
                )

    def _refuse_moved(self, column: int) -> None:
        name = _column_key(self.header[column])
        for row in self.later_headers:
            if _column_key(row[column]) != name and name in map(_column_key, row.cells):
                raise UserError(
                    f"{self.path}, row {row.number} is a second header, with "
                    f"{self.header[column]!r} in another column. Put the columns below it in the "
                    "order of the first header, and remove that row."
                )

    def _refuse_shifted(self, column: int) -> None:
        """A short row lacks its last cells, unless a cell looks as if it slid over from there."""
        width = len(self.header)
        short = [row for row in self.rows if len(row.cells) < width and any(row.cells[1:])]
        kinds_in: dict[int, set[str]] = {}
        for row in short:
            for later in range(column + 1, column + 1 + width - len(row.cells)):
                if later not in kinds_in:
                    kinds_in[later] = {_kind(other[later]) for other in self.rows}
                if not is_missing(row[column]) and _kind(row[column]) in kinds_in[later]:
                    raise UserError(
                        f"{self.path}, row {row.number} has {len(row.cells)} cells under "
                        f"{width} column names, so {row[column]!r} could belong to "
                        f"{self.header[column]!r} or {self.header[later]!r}. Add the missing "
                        f"{self.delimiter!r}."
                    )


def read_table(path: Path, columns: Sequence[str] = (), sheet: str | None = None) -> Sheet:
    """Read the table that holds `columns`, the first of which identifies a row.

    The names choose the delimiter or sheet, and the header row. Without them, the header is the
    first full row. A name that is not found is reported by `Sheet.column`.
    """
    wanted = {_column_key(name) for name in columns}
    delimiter, lines = None, {}
    if path.suffix.lower() in workbook.SUFFIXES:
        rows = _sheet_rows(path, wanted, sheet)
    else:
        lines = _numbered_lines(path, read_text(path, MAX_BYTES))
        delimiter = max(_DELIMITERS, key=lambda each: _fit(_first_rows(lines, each), wanted))
        rows = _text_rows(path, lines, delimiter)
    if len(rows) > MAX_ROWS or any(len(row.cells) > MAX_COLUMNS for row in rows):
        raise UserError(
            f"{path} is past the limit of {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. "
            "Keep only those that the study needs."
        )
    if len(rows) < 2:
        raise UserError(f"{path} holds no table. It needs column names, and rows below them.")
    head = _header_row(rows[:HEADER_WITHIN_ROWS], wanted)
    header = [head[0].lstrip("# ") or head[0], *head.cells[1:]]
    ids_come_first = bool(columns) and _column_key(header[0]) == _column_key(columns[0])
    body = [row for row in rows if row.number > head.number and row.cells != head.cells]
    later_headers = _later_headers(body, columns)
    body = _without_comments(body, len(header), ids_come_first)
    if delimiter:
        _refuse_swallowed_rows(path, body, lines, delimiter, len(header))
        _refuse_long_rows(path, body, delimiter, len(header))
        _refuse_long_header(path, head, body, delimiter)
    return Sheet(path, header, body, delimiter, head.spans, later_headers)


def _later_headers(body: list[Row], columns: Sequence[str]) -> list[Row]:
    """The rows with the name of the id column and another, since one alone may be a value."""
    if not columns:
        return []
    wanted, id_name = set(map(_column_key, columns)), _column_key(columns[0])
    cells = {cell for row in body for cell in row.cells}
    spellings = {cell for cell in cells if _column_key(cell) == id_name}
    named = (row for row in body if not spellings.isdisjoint(row.cells))
    return [row for row in named if _n_names(row, wanted) >= min(2, len(wanted))]


def _column_key(name: str) -> str:
    return name_key(name.replace("_", " ")).lstrip("# ") or name


def _kind(cell: str) -> str:
    return "a number" if re.fullmatch(r"[\d.,]+", cell) else name_key(cell)


def _row(number: int, cells: list[str], spans: Sequence[range] = ()) -> Row:
    return Row(number, [cell.strip().strip("\ufeff\u200b\x1a") for cell in cells], spans)


def _numbered_lines(path: Path, text: str) -> Lines:
    """Less the rest of each long run of empty rows: a spreadsheet may save a million."""
    text = io.StringIO(text, newline=None).read()
    lines: Lines = {}
    start, number = 0, 1
    runs = ((run.start(1), run.end(1)) for run in _EMPTY_LINES.finditer(text))
    for first, last in chain(runs, [(len(text), len(text))]):
        lines.update(enumerate(islice(io.StringIO(text[start:first]), _MOST_LINES), number))
        if len(lines) >= _MOST_LINES:
            raise UserError(
                f"{path} is past the limit of {MAX_ROWS:,} rows. Keep only those that are needed."
            )
        end = max(first, text.rfind("\n", first, last) + 1)
        start, number = end, number + text.count("\n", start, end)
    return lines


def _parse(lines: Lines, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True)
    numbers, read = list(lines), 0
    for cells in reader:
        row = _row(numbers[read], cells)
        if any(row.cells):
            yield row
        read = reader.line_num


def _first_rows(lines: Lines, delimiter: str) -> list[Row]:
    """Line by line, so that a quote which the wrong delimiter leaves open spoils nothing."""
    first = (line[: csv.field_size_limit()] for line in lines.values() if line.strip())
    return [
        row for line in islice(first, HEADER_WITHIN_ROWS) for row in _parse({1: line}, delimiter)
    ]


def _text_rows(path: Path, lines: Lines, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    try:
        rows.extend(islice(_parse(lines, delimiter), MAX_ROWS + 1))
    except csv.Error as error:
        raise UserError(
            f"{path} cannot be read past row {rows[-1].number if rows else 0}: {error}. "
            'Look there for a " that is never closed.'
        ) from error
    return rows


def _sheet_rows(path: Path, wanted: set[str], sheet: str | None) -> list[Row]:
    sheets = {
        name: [
            _row(i + 1, cells, grid.spans.get(i, ()))
            for i, cells in enumerate(grid.rows)
            if any(cells)
        ]
        for name, grid in workbook.read_sheets(path, read_bytes(path, MAX_BYTES)).items()
    }
    if sheet is not None:
        for name, rows in sheets.items():
            if name_key(name) == name_key(sheet):
                return rows
        raise UserError(
            f"{path} has no sheet {sheet!r}. Set `labels.sheet` to one of "
            f"{listing(map(repr, sheets))}."
        )
    fits = {name: _fit(rows[:HEADER_WITHIN_ROWS], wanted) for name, rows in sheets.items()}
    complete = [name for name, (n_names, _) in fits.items() if wanted and n_names == len(wanted)]
    if len(complete) > 1:
        raise UserError(
            f"{path} has these columns on the sheets {listing(map(repr, complete))}. Choose the "
            "label table's with `labels.sheet`, or save the right sheet on its own."
        )
    return sheets[max(fits, key=fits.__getitem__)] if fits else []


def _fit(rows: list[Row], wanted: set[str]) -> tuple[int, int]:
    """How well one reading fits: the names in its header, then the cells that line up below."""
    if not rows:
        return 0, 0
    head = _header_row(rows, wanted)
    aligned = sum(len(row.cells) == len(head.cells) for row in rows)
    return _n_names(head, wanted), aligned * (len(head.cells) - 1)


def _n_names(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(_column_key, row.cells))) if wanted else 0


def _header_row(rows: list[Row], wanted: set[str]) -> Row:
    # cBioPortal's `#` rows repeat some names, so they serve only if no other row does as well.
    rows = sorted(rows, key=_is_comment)
    for row in rows:
        if wanted and _n_names(row, wanted) == len(wanted):
            return row
    named = max(rows, key=lambda row: _n_names(row, wanted))
    if _n_names(named, wanted):
        return named
    # The first column may be an index with no name.
    filled = [1 + sum(map(bool, row.cells[1:])) for row in rows]
    return next(row for row, n in zip(rows, filled, strict=True) if n >= 0.75 * max(filled))


def _is_comment(row: Row) -> bool:
    return row[0].startswith("#") and row[0] != "#" and not is_missing(row[0])


def _without_comments(rows: list[Row], width: int, ids_come_first: bool) -> list[Row]:
    """Drop `#` rows, unless the sign may be part of an id such as `#12`."""
    may_be_id = ids_come_first or 2 * sum(map(_is_comment, rows)) > len(rows)
    return [row for row in rows if not _is_comment(row) or (may_be_id and len(row.cells) == width)]


def _refuse_swallowed_rows(
    path: Path, rows: list[Row], lines: Lines, delimiter: str, width: int
) -> None:
    """A stray quote joins rows into one, which would then hold one's id and another's label."""
    for row in rows:
        n_breaks = sum(cell.count("\n") for cell in row.cells) if '"' in lines[row.number] else 0
        spanned = [lines.get(row.number + below, "") for below in range(n_breaks + 1)]
        if sum(line.count(delimiter) >= width - 1 for line in spanned) > 1:
            raise UserError(
                f'{path}, row {row.number} opens a " that swallows the rows below. Close or '
                "remove it."
            )


def _refuse_long_rows(path: Path, rows: list[Row], delimiter: str, width: int) -> None:
    # Some programs end every row with a delimiter.
    usual = max([width, *(n for n, _ in Counter(len(row.cells) for row in rows).most_common(1))])
    for row in rows:
        if len(row.cells) > usual or any(row.cells[width:]):
            raise UserError(
                f"{path}, row {row.number} has {len(row.cells)} cells under {width} column names: "
                f'{delimiter.join(row.cells)[:80]}. Put "quotes" around a value that holds '
                f"{delimiter!r}, or name every column."
            )


def _refuse_long_header(path: Path, head: Row, rows: list[Row], delimiter: str) -> None:
    """A name split in two, such as `age, years`, puts all later names over the wrong values."""
    widest = max((len(row.cells) for row in rows), default=len(head.cells))
    if any(head.cells[widest:]):
        raise UserError(
            f"{path}, row {head.number} names {len(head.cells)} columns, but no row below has "
            f'more than {widest} cells. Put "quotes" around a name that holds {delimiter!r}, or '
            "remove the names of empty columns."
        )
