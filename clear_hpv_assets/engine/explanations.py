"""Storing explanations, of one fold or of all together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clear_hpv_assets.engine.checks import Check
from clear_hpv_assets.explainer import Explained
from clear_hpv_assets.store.schemas import Table
from clear_hpv_assets.store.tables import Row, arrow_schema, table_file, to_arrow

_TOLERANCE = 1e-5


def check_fractions(rows: list[Row]) -> None:
    totals: dict[str, float] = {}
    for row in rows:
        name = "{slide_id} (fold {fold}, {method}, {weighting})".format_map(row)
        totals[name] = totals.get(name, 0.0) + row["fraction"]
    Check.FRACTIONS_SUM_TO_ONE.refuse(
        (name for name, total in totals.items() if not abs(total - 1) < _TOLERANCE),
        "The fractions of these slides do not sum to 1",
        "This is a fault in CLEAR-HPV. Please report it.",
    )


@contextmanager
def writing_tile_concepts(folder: Path, table: Table) -> Iterator[Callable[[Row, Explained], None]]:
    """A row group per slide, so that a query for one slide skips the others."""
    with pq.ParquetWriter(
        table_file(folder, table), arrow_schema(table), compression="zstd"
    ) as file:

        def write(keys: Row, explained: Explained) -> None:
            if tables := list(_tile_tables(table, keys, explained)):
                file.write_table(pa.concat_tables(tables))

        yield write


def _tile_tables(table: Table, keys: Row, explained: Explained) -> Iterator[pa.Table]:
    count = len(explained.attention)
    for method, assignment in explained.assignments.items():
        same = {
            name: pa.repeat(value, count) for name, value in (keys | {"method": method}).items()
        }
        own = {"concept": assignment.concept, "attention": explained.attention}
        yield to_arrow(table, same | own | {"tile": np.arange(count)})
