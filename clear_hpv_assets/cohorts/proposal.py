"""A first cohort file. It names only the columns that the data leave no doubt about."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from clear_hpv_assets.cohorts.classes import count_values, describe_counts, is_doubtful, polarity
from clear_hpv_assets.cohorts.file import check_name
from clear_hpv_assets.cohorts.ids import barcode_patient, match_slides, patient_in_name, patient_key
from clear_hpv_assets.cohorts.keys import PLACEHOLDER
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.cohorts.table import read_table
from clear_hpv_assets.cohorts.values import name_key
from clear_hpv_assets.errors import listing
from clear_hpv_assets.model.file import is_model_file

_PATIENT_NAME = re.compile(
    r"(bcr)?(patient|case|subject|participant)(submitter)?(id|no|nr|number|barcode)?|pid|patid|mrn"
)
_SLIDE_NAME = re.compile(r".*(slide|file|image|wsi).*")
_LABEL_NAME = re.compile(r"(hpv|p16)+(status|result|label|positive|p16|ihc|ish|pcr|[dr]na)*|label")
_MOST_LABEL_VALUES = 5

Columns = dict[str, list[str]]


@dataclass(frozen=True)
class Proposal:
    text: str
    open_questions: list[str]
    """One sentence for each placeholder in the text."""


@dataclass(frozen=True)
class _Line:
    key: str
    value: str | None
    """None where the user has to say."""
    comment: str = ""


def propose_cohort_file(
    path: Path,
    slides: Path | None,
    features: Path | None,
    labels: Path | None,
    slide_ids: Sequence[str],
    scored_by: str | None = None,
    training_label: str | None = None,
) -> Proposal:
    """The text for the cohort file `path`. Nothing is written."""
    check_name(path)
    folders = {"slides": slides, "features": features}
    lines = [_Line(key, _path_from(path, each)) for key, each in folders.items() if each]
    if scored_by:
        model = _path_from(path, Path(scored_by)) if is_model_file(scored_by) else scored_by
        lines.append(_Line("scored_by", model, "whose models score this cohort"))
    if labels:
        lines.append(_Line("labels.table", _path_from(path, labels)))
        lines += _column_lines(_read_columns(labels), slide_ids, training_label)
    elif not scored_by:
        lines.append(_Line("labels.table", None, "the CSV, TSV or xlsx file that holds the labels"))
        lines.append(_Line("labels.slide", None, "its column of slide ids"))
        lines.append(_Line("labels.patient", None, "its column of patient ids"))
        lines += _label_lines({})

    text = ["# Relative paths start at this file."]
    for line in lines:
        if line.key == "labels.table":
            text.append("labels:")
        setting = f"{line.key.replace('labels.', '  ')}: {_quoted(line.value or PLACEHOLDER)}"
        text.append(f"{setting:<30}  # {line.comment}" if line.comment else setting)
    if not scored_by:
        text += _optional_lines(embeds=features is None)
    questions = [f"`{line.key}`: {line.comment}" for line in lines if line.value is None]
    return Proposal("\n".join(text) + "\n", questions)


def _optional_lines(embeds: bool) -> list[str]:
    default = {key: field.default for key, field in Cohort.model_fields.items()}
    tiles = default["tiles"]
    for_slides = [
        f"# encoder: {default['encoder'].name}  # see `clear-hpv encoders`",
        f"# tiles: {{size_px: {tiles.size_px}, mpp: {tiles.mpp}}}",
    ]
    return [
        "",
        "# Optional, shown with their defaults:",
        *(for_slides if embeds else []),
        f"# backbones: [{', '.join(default['backbones'])}]",
        f"# folds: {default['folds']}",
        f"# concepts: {{k: {default['concepts'].k}}}",
        "",
        "# Optional, shown with examples:",
        "# group_by: [stage]                     # metrics by subgroup; see `regroup` and `cut_at`",
        "# covariates: [age, sex]                # what they predict, and what the model adds",
        "# operating_point: {sensitivity: 0.95}  # or specificity",
        "# outcomes: {death: {column: status, positive: dead, time: follow_up, unit: months}}",
    ]


def _quoted(text: str) -> str:
    style = None if text.isprintable() else '"'
    dumped = yaml.safe_dump(text, default_style=style, allow_unicode=True, width=math.inf)
    return dumped.partition("\n")[0]


def _path_from(cohort_file: Path, target: Path) -> str:
    """Relative for what lies inside the study, so that the study can be moved."""
    folder = cohort_file.parent.resolve()
    full = target.resolve() if target.is_dir() else target.parent.resolve() / target.name
    is_inside = full.is_relative_to(folder.parent)
    return Path(os.path.relpath(full, folder) if is_inside else full).as_posix()


def _read_columns(path: Path) -> Columns:
    table = read_table(path)
    return {name: [row[i] for row in table.rows] for i, name in enumerate(table.header) if name}


def _column_lines(columns: Columns, slide_ids: Sequence[str], label: str | None) -> list[_Line]:
    # A column of few values is a category, even if file names happen to start with them.
    ids = {name: cells for name, cells in columns.items() if 3 * len(set(cells)) >= len(cells)}
    by_slide = {name: _n_named(cells, slide_ids) for name, cells in ids.items()}
    by_start = {name: _n_started(cells, slide_ids) for name, cells in ids.items()}
    patients = [name for name in columns if _is_named(name, _PATIENT_NAME)]
    slides = [name for name in _best(by_slide) if name not in patients]
    choices = f"out of {listing(map(repr, columns), 12)}"

    def found(counts: dict[str, int], name: str) -> str:
        return f"{counts[name]} of the {len(slide_ids)} files"

    if slides and 2 * by_slide[slides[0]] >= max(by_start.values()):
        slide = _the_one(slides, _SLIDE_NAME, columns)
        patient = _the_one(patients, _PATIENT_NAME, columns)
        if slide and not patient and all(map(barcode_patient, slide_ids)):
            patient = slide
        asked = f"the column of patient ids (of slide ids, if no patient has two), {choices}"
        matched = f"names {found(by_slide, slide)}" if slide else ""
        lines = [
            _Line("labels.slide", slide, matched or f"the column of slide ids, {choices}"),
            _Line("labels.patient", patient, "" if patient else asked),
        ]
    elif patient := _the_one(_best(by_start), _PATIENT_NAME, columns):
        lines = [
            _Line("labels.patient", patient, f"starts the names of {found(by_start, patient)}")
        ]
    else:
        asked = (
            f"the column with ids such as {listing(map(repr, slide_ids[:1]))}; remove this line "
            "if file names start with the patient's id"
        )
        lines = [
            _Line("labels.slide", None, asked),
            _Line("labels.patient", None, f"the column of patient ids, {choices}"),
        ]
    if label and label in columns:  # The training cohort's label column, under the same name.
        return lines + _label_lines({label: columns[label]})
    taken = {line.value for line in lines}
    return lines + _label_lines({name: columns[name] for name in columns if name not in taken})


def _label_lines(columns: Columns) -> list[_Line]:
    counts = {name: count_values(cells) for name, cells in columns.items()}
    few = [name for name in counts if 0 < len(counts[name]) <= _MOST_LABEL_VALUES]
    likely = [name for name in few if _is_named(name, _LABEL_NAME) or len(columns) == 1]
    if len(likely) != 1:
        # Columns of two values first, as a label most likely is.
        likely = likely or sorted(few, key=lambda name: len(counts[name]) != 2)
        options = listing((f"{name!r}: {describe_counts(counts[name])}" for name in likely), 3)
        hint = f", perhaps {options}" if options else ""
        return [
            _Line("labels.label", None, f"the column to predict{hint}"),
            _Line("labels.positive", None, "its value for the positive class"),
        ]
    label, values = likely[0], counts[likely[0]]
    holds = describe_counts(values)
    clear = [value for value in values if not is_doubtful(value)]
    by_side = {polarity(value): value for value in clear}
    is_sure = len(clear) == 2 and by_side.keys() == {True, False}
    lines = [_Line("labels.label", label)]
    if is_sure:
        lines.append(_Line("labels.positive", by_side[True], f"the column holds {holds}"))
    else:
        lines.append(_Line("labels.positive", None, f"the positive value, out of {holds}"))
    if len(values) > 2:
        comment = "the negative value; slides with any other are left out"
        lines.append(_Line("labels.negative", by_side[False] if is_sure else None, comment))
    return lines


def _n_named(cells: list[str], slide_ids: Sequence[str]) -> int:
    return len({each for found in match_slides(cells, slide_ids).values() for each in found})


def _n_started(cells: list[str], slide_ids: Sequence[str]) -> int:
    patients = set(map(patient_key, cells))
    return sum(patient_in_name(slide_id, patients) is not None for slide_id in slide_ids)


def _best(counts: dict[str, int]) -> list[str]:
    most = max(counts.values(), default=0)
    return [name for name, count in counts.items() if count == most > 0]


def _is_named(name: str, pattern: re.Pattern[str]) -> bool:
    return pattern.fullmatch(re.sub(r"[\W_]", "", name_key(name))) is not None


def _the_one(names: list[str], pattern: re.Pattern[str], columns: Columns) -> str | None:
    """The only candidate, or the only one with a fitting name. Copies of a column count once."""
    # Row numbers and ages match numbered files by chance, so numbers need a fitting name.
    fitting = [name for name in names if _is_named(name, pattern)]
    names = fitting or [
        name for name in names if not all(map(str.isdigit, filter(None, columns[name])))
    ]
    return names[0] if names and all(columns[n] == columns[names[0]] for n in names) else None
