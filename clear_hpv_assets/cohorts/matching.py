"""Which rows of the label table speak of which slide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from clear_hpv_assets.cohorts.ids import (
    barcode_patient,
    grouped,
    lookalike_key,
    match_slides,
    normal_sample,
    patient_in_name,
    patient_key,
    with_hyphens,
)
from clear_hpv_assets.cohorts.label_settings import LabelSettings
from clear_hpv_assets.cohorts.table import Row, Sheet, read_table
from clear_hpv_assets.cohorts.values import is_missing
from clear_hpv_assets.errors import UserError, listing

T = TypeVar("T")


@dataclass(frozen=True)
class Matches:
    rows: dict[str, list[Row]]
    """The label table's rows for each slide that has any."""
    patients: dict[str, str]
    """The patient of each slide that a table names, in one spelling per patient."""
    unmatched: list[str]
    """The ids of the label table's rows that have no slide."""
    normal: set[str]
    """TCGA's slides of normal tissue that match by their patient alone. They have no rows."""


def match_rows(table: Sheet, labels: LabelSettings, slide_ids: Sequence[str]) -> Matches:
    patient = table.column(labels.patient, "labels.patient")
    normal: set[str] = set()
    if labels.slide is None:
        id_column = patient
        rows = _rows_by_file_name(table, patient, slide_ids)
        normal = {each for each, own in rows.items() if _is_unlisted_normal(each, own, patient)}
        rows = {each: own for each, own in rows.items() if each not in normal}
        patients = _patients(table, patient, rows)
    elif labels.slide_table is None:
        id_column = table.column(labels.slide, "labels.slide")
        rows = _rows_by_slide(table, id_column, slide_ids)
        patients = _patients(table, patient, rows)
    else:
        id_column = patient
        patients = _read_slide_table(
            read_table(labels.slide_table, [labels.slide, labels.patient]),
            labels.slide,
            labels.patient,
            slide_ids,
        )
        by_patient = _rows_by_patient(table, patient)
        rows = {
            slide_id: by_patient[patient_key(patient_id)]
            for slide_id, patient_id in patients.items()
            if patient_key(patient_id) in by_patient
        }
        _require_matches(rows, table, patient, list(patients.values()), "slide table's patients")
    used = {row for found in rows.values() for row in found}
    unmatched = (row[id_column] or f"row {row.number}" for row in table.rows if row not in used)
    return Matches(rows, patients, list(dict.fromkeys(unmatched)), normal)


def agreed(
    table: Sheet, rows: Sequence[Row], column: int, read: Callable[[str], T | None], owner: str
) -> T | None:
    """The one value that `read` finds in the rows of a slide or patient. A gap is no dissent."""
    values = {value for row in rows if (value := read(row[column])) is not None}
    if len(values) > 1:
        cells = (f"row {row.number} has {row[column]!r}" for row in rows)
        raise UserError(
            f"{table.path}: the rows of {owner} disagree on {table.header[column]!r}: "
            f"{listing(cells)}. Correct or remove the wrong one."
        )
    return next(iter(values), None)


def _rows_by_slide(table: Sheet, column: int, slide_ids: Sequence[str]) -> dict[str, list[Row]]:
    slides_of = match_slides((row[column] for row in table.rows), slide_ids)
    rows: dict[str, list[Row]] = {}
    for row in table.rows:
        for slide_id in slides_of.get(row[column], []):
            rows.setdefault(slide_id, []).append(row)
    _require_matches(rows, table, column, slide_ids, "files' names")
    return rows


def _rows_by_patient(table: Sheet, column: int) -> dict[str, list[Row]]:
    named = (row for row in table.rows if not is_missing(row[column]))
    return grouped(named, lambda row: patient_key(row[column]))


def _rows_by_file_name(table: Sheet, column: int, slide_ids: Sequence[str]) -> dict[str, list[Row]]:
    by_patient = _rows_by_patient(table, column)
    keys = {slide_id: patient_in_name(slide_id, by_patient) for slide_id in slide_ids}
    _refuse_rivals(table, column, by_patient, keys)
    rows = {slide_id: by_patient[key] for slide_id, key in keys.items() if key}
    _require_matches(rows, table, column, slide_ids, "files' names")
    return rows


def _refuse_rivals(
    table: Sheet, column: int, by_patient: dict[str, list[Row]], keys: dict[str, str | None]
) -> None:
    """`H-13_2_HE` starts with `H-13`, but may well be a slide of `H-13-2`."""
    loose = {with_hyphens(key): key for key in by_patient}
    for slide_id, key in keys.items():
        rival = key and patient_in_name(with_hyphens(slide_id), loose)
        if key and rival and rival != with_hyphens(key):
            one, other = (by_patient[each][0][column] for each in (key, loose[rival]))
            raise UserError(
                f"{table.path}: the slide {slide_id!r} could be of the patient {one!r} or "
                f"{other!r}. Add a column of slide ids, and name it in `labels.slide`."
            )


def _is_unlisted_normal(slide_id: str, rows: list[Row], column: int) -> bool:
    """A patient's label describes the tumour."""
    code = normal_sample(slide_id)
    return code is not None and all(normal_sample(row[column]) != code for row in rows)


def _read_slide_table(
    table: Sheet, slide: str, patient: str, slide_ids: Sequence[str]
) -> dict[str, str]:
    rows = _rows_by_slide(table, table.column(slide, "labels.slide"), slide_ids)
    return _patients(table, table.column(patient, "labels.patient"), rows)


def _patients(table: Sheet, column: int, rows: dict[str, list[Row]]) -> dict[str, str]:
    stated = {}
    for slide_id, own in rows.items():
        # `NA` is a gap, unless the slide is called that too.
        named = [row for row in own if not is_missing(row[column]) or row[column] == slide_id]
        if not named:
            raise UserError(
                f"{table.path}, row {own[0].number} gives slide {slide_id!r} no patient in "
                f"{table.header[column]!r}. Fill it in: folds keep a patient's slides together."
            )
        agreed(table, named, column, patient_key, f"slide {slide_id!r}")
        cell = min(row[column] for row in named)
        in_table, in_name = barcode_patient(cell), barcode_patient(slide_id)
        if in_table and in_name and in_table != in_name:
            raise UserError(
                f"{table.path}, row {named[0].number} gives slide {slide_id!r} to {cell!r}, but "
                f"its barcode says {in_name!r}. Check whether the rows have slipped."
            )
        stated[slide_id] = in_table or cell
    spellings = grouped(stated.values(), patient_key)
    _refuse_lookalikes(table, column, sorted(map(min, spellings.values())))
    return {slide_id: min(spellings[patient_key(cell)]) for slide_id, cell in stated.items()}


def _refuse_lookalikes(table: Sheet, column: int, patients: list[str]) -> None:
    """One patient under two ids could be both trained and tested on."""
    groups = grouped(patients, lookalike_key).values()
    if alike := [" and ".join(map(repr, ids)) for ids in groups if len(ids) > 1]:
        raise UserError(
            f"{table.path}: {table.header[column]!r} has ids that may be one patient's: "
            f"{listing(alike)}. Spell each patient in one way, or give different patients ids "
            "that differ in more than zeros and separators."
        )


def _require_matches(
    rows: dict[str, list[Row]], table: Sheet, column: int, others: Sequence[str], called: str
) -> None:
    if others and not rows:
        stated = listing((repr(row[column]) for row in table.rows), 3)
        raise UserError(
            f"{table.path}: no id in {table.header[column]!r} ({stated}) matches the {called} "
            f"({listing(map(repr, others), 3)}). Check `labels.slide` and `labels.patient`; leave "
            "`slide` out if file names start with the patient's id. Ids are text: 007 is not 7."
        )
