"""Rows on standard output, as a table, CSV or JSON."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

_FORMULA = re.compile(r"\s*[=+\-@].|[\t\r]", re.DOTALL)
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_SHOWN_VALUES = 4


def write_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: str = "table") -> None:
    {"table": _write_table, "csv": _write_csv, "json": _write_json}[form](columns, rows)


def write_records(records: Sequence[dict[str, Any]], form: str = "table") -> None:
    columns = list(dict.fromkeys(name for record in records for name in record))
    write_rows(columns, ([record.get(name) for name in columns] for record in records), form)


def distinct(columns: Sequence[str]) -> list[str]:
    """A join may give two columns one name, and a reader would keep only one of them."""
    return [f"{name}_{i}" if name in columns[:i] else name for i, name in enumerate(columns)]


def _write_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Never wrapped or cut to the terminal's width: half of a slide id would mislead."""
    rows = list(rows)
    lines = [list(map(_cell, row)) for row in [columns, *rows]]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    numeric = [any(type(row[i]) in (int, float) for row in rows) for i in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        cells = zip(line, gaps, numeric, strict=True)
        padded = (gap + text if right else text + gap for text, gap, right in cells)
        sys.stdout.write("  ".join(padded).rstrip() + "\n")


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or abs(value) >= 0.0005 else f"{value:.1e}"
    if isinstance(value, list) and len(value) > _SHOWN_VALUES and isinstance(value[0], float):
        return f"[{', '.join(map(_cell, value[:_SHOWN_VALUES]))}, ... {len(value)} values]"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _write_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_never_a_formula, columns))
    writer.writerows(map(_never_a_formula, row) for row in rows)


def _never_a_formula(value: Any) -> Any:
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def _write_json(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    columns = distinct(columns)
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        values = (None if isinstance(v, float) and not math.isfinite(v) else v for v in row)
        record = json.dumps(dict(zip(columns, values, strict=True)), default=str)
        sys.stdout.write(f"{',' if index else ''}\n{record}")
    sys.stdout.write("\n]\n")
