"""Each slide's patient, label and outcomes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from clear_hpv_assets.cohorts.classes import (
    ClassValues,
    count_values,
    find_classes,
    find_several,
    polarity,
)
from clear_hpv_assets.cohorts.ids import (
    as_number,
    barcode_patient,
    barcode_site,
    grouped,
    patient_in_name,
    patient_key,
)
from clear_hpv_assets.cohorts.label_settings import ClassSettings, LabelSettings
from clear_hpv_assets.cohorts.matching import agreed, match_rows
from clear_hpv_assets.cohorts.numbers import is_filled, read_bare_numbers, read_times, refuse_codes
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.cohorts.table import Sheet, read_table
from clear_hpv_assets.cohorts.values import is_missing, name_key, value_key
from clear_hpv_assets.cohorts.variables import read_categories, read_covariate, read_groups
from clear_hpv_assets.errors import UserError, listing
from clear_hpv_assets.targets import AnyTarget
from clear_hpv_assets.targets.labels import Label

T = TypeVar("T")
_TOO_MANY_TO_BE_CHANCE = 3


@dataclass(frozen=True)
class Entry:
    slide_id: str
    patient_id: str
    label: Label | None
    site: str | None = None
    excluded: str | None = None
    """Why the slide takes no part."""
    outcomes: dict[str, bool | None] = field(default_factory=dict)
    times: dict[str, float | None] = field(default_factory=dict)
    """Only for the outcomes that have a `time`."""
    groups: dict[str, str | None] = field(default_factory=dict)
    covariates: dict[str, float | str | None] = field(default_factory=dict)

    @property
    def is_usable(self) -> bool:
        """Whether it can be trained on."""
        return self.label is not None and not self.excluded


@dataclass(frozen=True)
class Roster:
    entries: list[Entry]
    clinical: dict[str, dict[str, str | None]]
    """For each slide that has a row, all columns but that of slide ids."""
    unmatched_rows: list[str]
    target: AnyTarget | None
    """None without `labels`."""
    row_numbers: dict[str, int] = field(default_factory=dict)
    """By slide id, in the label table."""
    other_values: Counter[str] = field(default_factory=Counter)
    """What the label's column holds for slides, and no class takes."""


def build_roster(cohort: Cohort, slide_ids: Sequence[str]) -> Roster:
    """One entry for each of `slide_ids`, in that order."""
    if cohort.labels is None:
        entries = [
            Entry(slide_id, barcode_patient(slide_id) or slide_id, None, barcode_site(slide_id))
            for slide_id in slide_ids
        ]
        return Roster(entries, {}, [], None)
    return _Reading(cohort, cohort.labels, slide_ids).roster()


def refuse_duplicates(entries: Sequence[Entry], content_keys: Mapping[str, str]) -> None:
    """Refuse one slide's content under two patients, which could be trained on and tested."""
    used = (entry for entry in entries if not entry.excluded and entry.slide_id in content_keys)
    clashes = [
        " = ".join(f"{entry.slide_id!r} (patient {entry.patient_id!r})" for entry in copies)
        for copies in grouped(used, lambda entry: content_keys[entry.slide_id]).values()
        if len({entry.patient_id for entry in copies}) > 1
    ]
    if clashes:
        raise UserError(
            f"The same slide is filed under different patients: {listing(clashes)}. Remove the "
            "copy, or correct its patient in the label table."
        )


def refuse_shared_patients(
    external: Cohort, external_entries: Sequence[Entry], training_entries: Sequence[Entry]
) -> None:
    """Refuse an external cohort that holds a patient on whom its models were trained."""
    if external.ids_are_different_patients:
        return
    trained_on = [entry for entry in training_entries if not entry.excluded]
    patients = {patient_key(entry.patient_id) for entry in trained_on}
    slide_ids = {entry.slide_id for entry in trained_on}
    shared = {
        entry.patient_id
        for entry in external_entries
        if patient_key(entry.patient_id) in patients
        or entry.slide_id in slide_ids
        # Where no table names the patient, the file's name may.
        or (entry.patient_id == entry.slide_id and patient_in_name(entry.slide_id, patients))
    }
    if shared:
        raise UserError(
            f"The cohort {external.name!r} shares patients with {external.scored_by!r}, whose "
            f"models score it: {listing(sorted(shared))}. Remove their slides from one of the two. "
            "If these are different people with equal ids, set `ids_are_different_patients: true`."
        )


def _read_label_table(labels: LabelSettings) -> Sheet:
    slide = [labels.slide] if labels.slide and not labels.slide_table else []
    return read_table(labels.table, [*slide, labels.patient, labels.label], labels.sheet)


class _Reading:
    """A label table, read column by column for the slides at hand. It is a `LabelColumns`."""

    def __init__(self, cohort: Cohort, labels: LabelSettings, slide_ids: Sequence[str]) -> None:
        self.cohort = cohort
        self.labels = labels
        self.name, self.unit = labels.label, labels.label_unit
        self.slide_ids = slide_ids
        self.table = _read_label_table(labels)
        self.label_column = self.table.column(labels.label, "labels.label")
        self.matches = match_rows(self.table, labels, slide_ids)
        self.rows = list(dict.fromkeys(row for own in self.matches.rows.values() for row in own))
        self.slides_of = grouped(self.matches.rows, self.matches.patients.__getitem__)
        self.lookalikes = {as_number(stated): stated for stated in self.matches.unmatched}

    def roster(self) -> Roster:
        target, labels = self.labels.target_type.read(self)
        sites = self._sites(self.labels.site) if self.labels.site else None
        groups = {name: self._groups(name) for name in self.cohort.group_by}
        covariates = {name: self._covariate(name) for name in self.cohort.covariates}
        outcomes, times = {}, {}
        for name, outcome in self.cohort.outcomes.items():
            key = f"outcomes.{name}"
            column = self.table.column(outcome.column, f"{key}.column")
            outcomes[name] = self._class_by_slide(column, self._classes(column, outcome, key).of)
            if outcome.time:
                times[name] = self._times(self.table.column(outcome.time, f"{key}.time"))

        entries = []
        for slide_id in self.slide_ids:
            patient = self.matches.patients.get(slide_id) or barcode_patient(slide_id) or slide_id
            label = labels.get(slide_id)
            is_excluded = label is None and self.cohort.scored_by is None
            is_excluded |= slide_id in self.matches.normal
            from_barcode = barcode_site(patient) or barcode_site(slide_id)
            entries.append(
                Entry(
                    slide_id,
                    patient,
                    label,
                    site=from_barcode if sites is None else sites.get(slide_id),
                    excluded=self._why_unlabelled(slide_id) if is_excluded else None,
                    outcomes={name: each.get(slide_id) for name, each in outcomes.items()},
                    times={name: each.get(slide_id) for name, each in times.items()},
                    groups={name: each.get(slide_id) for name, each in groups.items()},
                    covariates={name: each.get(slide_id) for name, each in covariates.items()},
                )
            )
        numbers = {slide_id: rows[0].number for slide_id, rows in self.matches.rows.items()}
        unlabelled = (rows[0] for slide, rows in self.matches.rows.items() if slide not in labels)
        cells = (row[self.label_column] for row in unlabelled if not self.labels.time)
        others = count_values(cells)
        return Roster(entries, self._clinical(), self.matches.unmatched, target, numbers, others)

    def two_classes(self) -> tuple[str, str, Mapping[str, bool]]:
        classes = self._classes(self.label_column, self.labels, "labels")
        labels = self._class_by_slide(self.label_column, classes.of)
        return classes.positive_name, classes.negative_name, labels

    def several_classes(self) -> tuple[tuple[str, ...], Mapping[str, str]]:
        """An external cohort's take the spelling and the order of the model's."""
        training = self.cohort.training_labels
        names = {value_key(name): name for name in (training or self.labels).classes}
        stated = {names[value_key(name)]: values for name, values in self.labels.classes.items()}
        class_of = find_several(self.table, self.label_column, stated, training is not None)
        labels = self._class_by_slide(self.label_column, lambda cell: class_of.get(value_key(cell)))
        return tuple(names.values()), labels

    def numbers(self) -> Mapping[str, float]:
        numbers = read_bare_numbers(self.table, self.label_column, self.rows)
        refuse_codes(self.table, self.label_column, self.rows)
        if len(set(numbers.values())) == 1 and not self.cohort.scored_by:
            raise UserError(
                f"{self.table.path}: {self.name!r} is {min(numbers)} for all of these slides, so "
                "there is nothing to predict. Name another column."
            )
        return _known(self._by_slide(self.label_column, numbers.get))

    def times(self, events: Mapping[str, bool]) -> Mapping[str, float]:
        column = self.table.column(str(self.labels.time), "labels.time")
        times = _known(self._times(column))
        refuse_codes(self.table, column, self.rows)
        # GDC keeps the days to death and those to the last follow-up in two columns.
        for side, who in ((False, "without"), (True, "with")):
            own = [slide_id for slide_id, event in events.items() if event is side]
            lacking = [slide_id for slide_id in own if slide_id not in times]
            if len(lacking) >= max(_TOO_MANY_TO_BE_CHANCE, 0.9 * len(own)):
                rows = (self.matches.rows[slide_id][0].number for slide_id in lacking)
                raise UserError(
                    f"{self.table.path}: {self.labels.time!r} has no time for {len(lacking)} of "
                    f"the {len(own)} slides {who} the event (rows {listing(sorted(rows), 5)}). "
                    "Give one column the time to the event, or else to the last follow-up."
                )
        return times

    def _classes(self, column: int, settings: ClassSettings, key: str) -> ClassValues:
        is_external = self.cohort.scored_by is not None
        classes = find_classes(self.table, column, settings, key, self.rows, is_external)
        has_positive = any(classes.of(row[column]) for row in self.table.rows)
        if has_positive or settings.negative or not classes.negative:
            return classes
        # A wrong `positive` would now make every slide negative.
        value = classes.negative_name
        if polarity(value) is False or (key == "labels" and self._is_training_negative(value)):
            return classes
        raise UserError(
            f"{self.table.path}: the column {self.table.header[column]!r} holds {value!r} and "
            f"never {classes.positive_name!r}. Correct `{key}.positive`, or if all these slides "
            f"are negative, set `{key}.negative` to {value!r}."
        )

    def _is_training_negative(self, value: str) -> bool:
        training = self.cohort.training_labels
        if training is None:
            return False
        negatives = set(map(value_key, training.negative))
        if not negatives and isinstance(training, LabelSettings):
            table = _read_label_table(training)
            column = table.column(training.label, "labels.label")
            negatives = set(map(value_key, count_values(row[column] for row in table.rows)))
        return value_key(value) in negatives - set(map(value_key, training.positive))

    def _by_slide(self, column: int, read: Callable[[str], T | None]) -> dict[str, T | None]:
        return {
            slide_id: agreed(self.table, rows, column, read, f"slide {slide_id!r}")
            for slide_id, rows in self.matches.rows.items()
        }

    def _check_patients_agree(self, column: int, read: Callable[[str], object]) -> None:
        for patient, slide_ids in self.slides_of.items():
            rows = dict.fromkeys(row for each in slide_ids for row in self.matches.rows[each])
            agreed(self.table, list(rows), column, read, f"patient {patient!r}")

    def _class_by_slide(self, column: int, read: Callable[[str], T | None]) -> dict[str, T]:
        # `Indeterminate` contradicts a result for the same slide. A blank does not.
        self._by_slide(column, lambda cell: None if is_missing(cell) else repr(read(cell)))
        self._check_patients_agree(column, read)
        return _known(self._by_slide(column, read))

    def _times(self, column: int) -> dict[str, float | None]:
        times = read_times(self.table, column, self.rows)
        self._check_patients_agree(column, times.get)
        return self._by_slide(column, times.get)

    def _sites(self, name: str) -> dict[str, str | None]:
        column = self.table.column(name, "labels.site")
        return self._by_slide(column, read_categories(column, self.rows).get)

    def _groups(self, name: str) -> dict[str, str | None]:
        groups = read_groups(self.cohort, name, self.table, self.rows)
        return self._by_slide(self.table.column(name, "group_by"), groups.get)

    def _covariate(self, name: str) -> dict[str, float | str | None]:
        values = read_covariate(self.cohort, name, self.table, self.rows)
        return self._by_slide(self.table.column(name, "covariates"), values.get)

    def _why_unlabelled(self, slide_id: str) -> str:
        name = self.table.path.name
        if slide_id in self.matches.normal:
            return f"normal tissue by its TCGA barcode, and {name} names only its patient"
        if self.labels.slide_table and slide_id not in self.matches.patients:
            return f"no row in {self.labels.slide_table.name}"
        if slide_id not in self.matches.rows:
            lookalike = self.lookalikes.get(as_number(slide_id))
            hint = f" (it has {lookalike!r}, but ids are text)" if lookalike else ""
            return f"no row in {name}{hint}"
        row = self.matches.rows[slide_id][0]
        key, cell = self.labels.label, row[self.label_column]
        if self.labels.time and not is_filled(time := row[self.table.column(self.labels.time, "")]):
            key, cell = self.labels.time, time
        return f"no label: {key} is {repr(cell) if cell else 'blank'} in row {row.number} of {name}"

    def _clinical(self) -> dict[str, dict[str, str | None]]:
        slide = None if self.labels.slide_table else self.labels.slide
        skipped = self.table.column(slide, "labels.slide") if slide else None
        names = _unique_names(self.table.header, skipped)
        clinical = {}
        for slide_id, rows in self.matches.rows.items():
            cells = {
                name: [row[i] for row in rows if not is_missing(row[i])]
                for i, name in names.items()
            }
            # GDC lists a patient once per treatment. Where such rows differ, no value is the one.
            clinical[slide_id] = {
                name: own[0] if len(set(own)) == 1 else None for name, own in cells.items()
            }
        return clinical


def _known(by_slide: Mapping[str, T | None]) -> dict[str, T]:
    return {slide_id: each for slide_id, each in by_slide.items() if each is not None}


def _unique_names(header: list[str], skipped: int | None) -> dict[int, str]:
    """Names for the `clinical` view by position, apart from each other and from its own two."""
    taken = {"cohort", "slide_id"}
    names = {}
    for i, stated in enumerate(header):
        if stated and i != skipped:
            name, copy = " ".join(stated.split()), 1
            while name_key(name) in taken:
                copy += 1
                name = f"{stated}_{copy}"
            taken.add(name_key(name))
            names[i] = name
    return names
