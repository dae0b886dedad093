"""`clear-hpv sql`."""

from itertools import chain

import click
import duckdb

from clear_hpv_assets.cli.output import write_rows
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.study import Study

_TABLE_ROWS = 1000


def run_query(query: str, form: str) -> None:
    study = Study()
    if not study.layout.results.exists():
        raise UserError(
            f"{study.layout.root} has no results. Run a cohort, or name the study in "
            "CLEAR_HPV_STUDY."
        )
    with study.connect() as connection:
        try:
            result = connection.execute(query)
            columns = [column[0] for column in result.description or []]
            if form != "table":
                batches = iter(lambda: result.fetchmany(_TABLE_ROWS), [])
                write_rows(columns, chain.from_iterable(batches), form)
                return
            rows = result.fetchmany(_TABLE_ROWS + 1)
        except duckdb.Error as error:
            raise UserError(f'{error}\n`clear-hpv sql "SHOW TABLES"` lists the views.') from None
        write_rows(columns, rows[:_TABLE_ROWS])
        if len(rows) > _TABLE_ROWS:
            click.echo(f"Only the first {_TABLE_ROWS} rows. `--format csv` gives all.", err=True)
