"""`clear-hpv sql`."""

import io
import sys
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path
from typing import IO

import click
import duckdb

from clear_hpv_assets.cli.output import distinct, write_rows
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.files import atomic_path
from clear_hpv_assets.study import Study

_TABLE_ROWS = 1000
_TEXT, _BINARY = ("csv", "json"), ("xlsx", "parquet")


def run_query(query: str, form: str | None, output: Path | None) -> None:
    study = Study()
    if not study.layout.results.exists():
        raise UserError(
            f"{study.layout.root} has no results. Run a cohort, or name the study in "
            "CLEAR_HPV_STUDY."
        )
    form = form or (output.suffix.lower().lstrip(".") if output else "table")
    if output and form not in (*_TEXT, *_BINARY):
        raise UserError(f"Name a file that ends in .{', .'.join(_TEXT + _BINARY)}, not {output}.")
    if output and not output.absolute().parent.is_dir():
        raise UserError(f"There is no folder {output.parent}.")
    if form in _BINARY and not output and sys.stdout.isatty():
        raise UserError(f"Give the file with `--output results.{form}`.")
    with study.connect() as connection:
        try:
            if output:
                with atomic_path(output.absolute()) as partial, partial.open("wb") as file:
                    _write_file(connection, query, form, file)
            elif form in _BINARY:
                _write_file(connection, query, form, sys.stdout.buffer)
            else:
                _print(connection.execute(query), form)
        except duckdb.Error as error:
            raise UserError(f'{error}\n`clear-hpv sql "SHOW TABLES"` lists the views.') from None


def _print(result: duckdb.DuckDBPyConnection, form: str) -> None:
    if form != "table":
        batches = iter(lambda: result.fetchmany(_TABLE_ROWS), [])
        write_rows(_columns(result), chain.from_iterable(batches), form)
        return
    rows = result.fetchmany(_TABLE_ROWS + 1)
    write_rows(_columns(result), rows[:_TABLE_ROWS])
    if len(rows) > _TABLE_ROWS:
        click.echo(f"Only the first {_TABLE_ROWS} rows. `--format csv` gives all.", err=True)


def _write_file(
    connection: duckdb.DuckDBPyConnection, query: str, form: str, file: IO[bytes]
) -> None:
    if form == "xlsx":
        from clear_hpv_assets.report.spreadsheet import MOST_ROWS, write_workbook

        result = connection.execute(query)
        write_workbook(file, {"results": [_columns(result), *result.fetchmany(MOST_ROWS + 1)]})
    elif form == "parquet":
        import pyarrow.parquet as pq

        if (rows := connection.sql(query)) is None:
            raise UserError("That statement gives no table to write.")
        batches, names = rows.to_arrow_reader(), distinct(rows.columns)
        schema = batches.schema.empty_table().rename_columns(names).schema
        with pq.ParquetWriter(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch.rename_columns(names))
    else:
        with io.TextIOWrapper(file, "utf-8", newline="") as text, redirect_stdout(text):
            _print(connection.execute(query), form)


def _columns(result: duckdb.DuckDBPyConnection) -> list[str]:
    return [column[0] for column in result.description or []]
