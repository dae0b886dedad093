"""What the Dagster UI shows about each materialization."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from clear_hpv_assets.store.schemas import Table
from clear_hpv_assets.store.tables import Row, count_rows, read_rows, table_file

Metadata = dict[str, Any]

_PREVIEW_ROWS = 10


def table_schema(table: Table) -> Metadata:
    columns = [dg.TableColumn("cohort", "VARCHAR", "the cohort file's name")]
    columns += (dg.TableColumn(c.name, c.type, c.description) for c in table.columns)
    return {"dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": table.name}


def text_table(rows: Sequence[Mapping[str, Any]], most: int = _PREVIEW_ROWS) -> dg.MetadataValue:
    """A table and not Markdown, so that users' text stays text."""
    if not rows:
        return dg.MetadataValue.text("none")
    names = dict.fromkeys(name for row in rows[:most] for name in row)
    records = [
        dg.TableRecord({name: _cell(row.get(name)) for name in names}) for row in rows[:most]
    ]
    schema = dg.TableSchema([dg.TableColumn(name) for name in names])
    return dg.MetadataValue.table(records, schema)


def stored_table(table: Table, folders: Iterable[Path]) -> Metadata:
    """The row count, and the first rows."""
    folders = list(folders)
    rows: list[Row] = read_rows(folders[0], table, _PREVIEW_ROWS) if folders else []
    count = sum(count_rows(table_file(folder, table)) for folder in folders)
    return {"dagster/partition_row_count": count, "preview": text_table(rows)}


def picture(path: Path) -> dg.MetadataValue:
    content = base64.b64encode(path.read_bytes()).decode()
    return dg.MetadataValue.md(f"![](data:image/{path.suffix[1:]};base64,{content})")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} values"
    return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
