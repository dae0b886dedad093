"""The SQL views over the published Parquet files."""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb

from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import Publication, visible_publications
from clear_hpv_assets.store.schemas import FOLD_CONCEPTS, TABLES, Kind, Table


def connect(
    layout: Layout, publications: Mapping[str, Publication] | None = None
) -> duckdb.DuckDBPyConnection:
    """A private in-memory database with every view, of the visible publications by default."""
    connection = open_database(layout)
    if publications is None:
        publications = visible_publications(layout)
    connection.execute(view_definitions(layout, publications))
    return connection


def open_database(layout: Layout) -> duckdb.DuckDBPyConnection:
    # DuckDB makes this folder if a query outgrows memory, and removes it afterwards.
    spill = str(layout.results / f".spill-{uuid.uuid4().hex}")
    # Fetching an extension would be a call home.
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill})


def view_definitions(layout: Layout, publications: Mapping[str, Publication]) -> str:
    files = {name: publication.files(layout) for name, publication in publications.items()}
    for name, publication in publications.items():
        if publication.scored_by and publication.folders:
            training = files[publication.scored_by]
            files[name] |= {table: training[table] for table in TABLES if table.of_model}

    statements = []
    for table in TABLES:
        nothing = ", ".join(f'NULL::{c.type} AS "{c.name}"' for c in table.columns)
        selects = [f"SELECT NULL::VARCHAR AS cohort, {nothing} WHERE false"]
        for name, publication in publications.items():
            if rows := _rows(layout, table, publication, files[name]):
                selects.append(f"SELECT {literal(name)} AS cohort, {rows}")
        union = " UNION ALL BY NAME " if table.kind is Kind.OPEN else " UNION ALL "
        statements.append(f"CREATE VIEW {table.name} AS {union.join(selects)};")
    return "\n".join(statements)


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _rows(
    layout: Layout, table: Table, publication: Publication, files: Mapping[Table, list[Path]]
) -> str | None:
    """One cohort's columns and FROM clause, or None if it has no such rows."""
    if table.kind is Kind.PER_SLIDE:
        slides = publication.slide_files[table.name]
        if not slides:
            return None
        paths = [layout.outputs / file for file in slides.values()]
        index = f"SELECT unnest({_list(slides)}) AS slide_id, unnest({_list(paths)}) AS file"
        source = _parquet(dict.fromkeys(paths), ", filename = true")
        join = f"JOIN ({index}) i ON t.filename = i.file"
        return f"{_columns(table, slide_id='i.slide_id')} FROM {source} t {join}"
    if not files[table]:
        return None
    source = _parquet(files[table])
    if table.kind is Kind.ALIGNED:
        join = (
            f"JOIN {_parquet(files[FOLD_CONCEPTS])} a ON t.fold = a.fold "
            "AND t.backbone = a.backbone AND t.method = a.method AND t.concept = a.local_concept"
        )
        return f"{_columns(table, concept='a.concept')} FROM {source} t {join}"
    return f"{'*' if table.kind is Kind.OPEN else _columns(table)} FROM {source} t"


def _columns(table: Table, **joined: str) -> str:
    return ", ".join(joined.get(column.name, f't."{column.name}"') for column in table.columns)


def _parquet(paths: Iterable[Path], options: str = "") -> str:
    # DuckDB reads each path as a pattern, and would turn a `key=value` folder into a column.
    plain = {ord(character): f"[{character}]" for character in "[*?"}
    patterns = _list(str(path).translate(plain) for path in paths)
    return f"read_parquet({patterns}, hive_partitioning = false{options})"


def _list(texts: Iterable[object]) -> str:
    return f"[{', '.join(map(literal, texts))}]"
