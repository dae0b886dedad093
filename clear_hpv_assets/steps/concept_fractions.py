"""The `concept_fractions` step: each held-out slide in the concepts of its fold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.bags import load_fold, open_bag, open_cells
from clear_hpv_assets.engine.checks import Check
from clear_hpv_assets.engine.plan import Plan, Unit
from clear_hpv_assets.engine.runtime import Runtime, Task
from clear_hpv_assets.explainer import Explained, save_inputs, stack_inputs
from clear_hpv_assets.store.schemas import FAMILIARITY, FRACTIONS, TILE_CONCEPTS, Table
from clear_hpv_assets.store.tables import (
    Row,
    arrow_schema,
    read_rows,
    table_file,
    to_arrow,
    write_rows,
)

_TOLERANCE = 1e-5


def run(runtime: Runtime, plan: Plan, folds: Sequence[int]) -> int:
    units = plan.unfinished(graph.FRACTIONS, folds)
    for unit in (unit for fold in folds for unit in plan.units(graph.FRACTIONS, Unit(fold=fold))):
        if unit not in units:  # The others are checked before they are stored.
            check_fractions(read_rows(plan.folder(graph.FRACTIONS, unit), FRACTIONS))
    tasks = [Task(str(unit), partial(_explain, plan, unit)) for unit in units]
    return runtime.run("Explaining held-out slides", tasks)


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


def _explain(plan: Plan, unit: Unit) -> None:
    model = load_fold(plan, unit)
    fractions: list[Row] = []
    familiarity: list[Row] = []
    inputs = []
    with plan.writing(graph.FRACTIONS, unit) as folder:
        with writing_tile_concepts(folder, TILE_CONCEPTS) as write_tiles:
            for slide in plan.held_out(unit.fold):
                explained = model.explain(open_bag(plan, slide), open_cells(slide))
                keys = unit.keys | {"slide_id": slide.id}
                bias = np.nan if explained.bias is None else explained.bias
                inputs.append(explained.inputs | {"bias": np.array(bias)})
                fractions += (keys | row for row in explained.fraction_rows())
                familiarity += (
                    keys
                    | {"method": method}
                    | {"unfamiliar_share": each.unfamiliar_share, "unfamiliar": each.unfamiliar}
                    for method, each in explained.assignments.items()
                    if each.unfamiliar_share is not None
                )
                write_tiles(keys, explained)
        check_fractions(fractions)
        write_rows(folder, FRACTIONS, fractions)
        write_rows(folder, FAMILIARITY, familiarity)
        save_inputs(folder, stack_inputs(inputs))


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
