import openpyxl
import pytest
import yaml

from clear_hpv_assets.cohorts.file import load_cohort
from clear_hpv_assets.cohorts.roster import build_roster
from clear_hpv_assets.errors import UserError

COLUMNS = {"slide": "slide", "patient": "case", "label": "hpv", "positive": "HPV+"}


def load(folder, text, name="study"):
    path = folder / f"{name}.yaml"
    path.write_text(text, encoding="utf-8")
    return load_cohort(path)


def write_table(path, table):
    """Text, bytes, or for a workbook the rows of each sheet."""
    if isinstance(table, dict):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in table.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(path)
    else:
        path.write_bytes(table if isinstance(table, bytes) else table.encode())
    return path


def cohort_for(folder, table, name="study", settings=None, **labels):
    """A cohort on `table`, with `labels` changing the usual columns."""
    path = folder / f"{name}.{'xlsx' if isinstance(table, dict) else 'csv'}"
    labels = {"table": str(write_table(path, table)), **COLUMNS, **labels}
    return load(folder, yaml.safe_dump({"slides": "s", "labels": labels, **(settings or {})}), name)


def roster_of(folder, table, slide_ids=("a", "b"), settings=None, **labels):
    return build_roster(cohort_for(folder, table, settings=settings, **labels), slide_ids)


def labels_of(*args, **kwargs):
    return [entry.label for entry in roster_of(*args, **kwargs).entries]


def refusal(function, *args, **kwargs):
    with pytest.raises(UserError) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def assert_names(message, *parts):
    assert not [part for part in parts if part not in message], message
