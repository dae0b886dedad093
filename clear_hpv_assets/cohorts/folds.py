"""Cross-validation folds that keep each patient on one side."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from clear_hpv_assets.cohorts.clam_splits import ClamFold, Fold, clam_files, read_clam_folds
from clear_hpv_assets.cohorts.ids import grouped
from clear_hpv_assets.cohorts.roster import Entry
from clear_hpv_assets.cohorts.settings import Cohort, OperatingPoint
from clear_hpv_assets.errors import UserError, listing

__all__ = ["ClamFold", "Fold", "clam_files", "make_folds"]

VALIDATION_SHARE = 1 / 8
_MIN_TRAINING_PATIENTS = 2  # of each class: one to learn from and one to validate on

Labels = dict[str, bool]
"""Each patient's label."""


def make_folds(cohort: Cohort, entries: Sequence[Entry]) -> list[Fold]:
    """Folds over the entries that have a label and are not excluded, in whatever order they come.

    Each patient is tested once, the classes are spread evenly, and each validation set has both.
    """
    if cohort.clam_run:
        folds = read_clam_folds(cohort, cohort.clam_run, entries)
    else:
        folds = _draw_folds(cohort, entries)
    if cohort.operating_point:
        _check_enough_for(cohort.operating_point, folds, entries)
    return folds


def _check_enough_for(point: OperatingPoint, folds: list[Fold], entries: Sequence[Entry]) -> None:
    """Each fold's cut-off is placed among the patients that the other folds tested."""
    patient = {each.slide_id: each.patient_id for each in entries if each.label is point.label}
    tested = [{patient[slide] for slide in fold.test if slide in patient} for fold in folds]
    fewest = min(len(set().union(*tested) - own) for own in tested)
    if fewest < (needed := math.ceil(point.share / (1 - point.share) - 1e-9)):
        raise UserError(
            f"`operating_point` asks for {point}. To place that cut-off takes {needed} "
            f"{'positive' if point.label else 'negative'} patients outside each fold, and there "
            f"are {fewest}. Ask for at most {math.floor(100 * fewest / (fewest + 1)) / 100}, or "
            "add patients."
        )


def _draw_folds(cohort: Cohort, entries: Sequence[Entry]) -> list[Fold]:
    usable = [entry for entry in entries if entry.is_usable]
    labels = _patient_labels(cohort, usable)
    tested = _deal_sites(cohort, usable, labels) if cohort.folds_by_site else _deal(cohort, labels)

    def slides_of(patients: set[str]) -> tuple[str, ...]:
        return tuple(sorted(entry.slide_id for entry in usable if entry.patient_id in patients))

    folds = []
    for fold, test in enumerate(tested):
        training_side = {patient: label for patient, label in labels.items() if patient not in test}
        val = _validation(training_side, f"{cohort.seed}/{fold}")
        folds.append(Fold(slides_of(training_side.keys() - val), slides_of(val), slides_of(test)))
    return folds


def _patient_labels(cohort: Cohort, entries: list[Entry]) -> Labels:
    labels: Labels = {}
    for entry in entries:
        if labels.setdefault(entry.patient_id, bool(entry.label)) != entry.label:
            raise UserError(
                f"The cohort {cohort.name!r} has slides of both classes from the patient "
                f"{entry.patient_id!r}. Correct the label table."
            )
    return labels


def _shuffled(names: Iterable[str], seed: object) -> list[str]:
    """Ordered by a hash, which unlike a random generator is the same in every library version."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def _by_class(labels: Labels, seed: object) -> list[list[str]]:
    patients = _shuffled(labels, seed)
    return [[each for each in patients if labels[each] is label] for label in (True, False)]


def _validation(labels: Labels, seed: str) -> set[str]:
    return {
        patient
        for patients in _by_class(labels, seed)
        for patient in patients[: max(1, round(len(patients) * VALIDATION_SHARE))]
    }


def _deal(cohort: Cohort, labels: Labels) -> list[set[str]]:
    positive, negative = _by_class(labels, cohort.seed)
    fewest = min(len(positive), len(negative))
    workable = [
        n for n in range(2, fewest + 1) if fewest - math.ceil(fewest / n) >= _MIN_TRAINING_PATIENTS
    ]
    if cohort.folds not in workable:
        raise _too_few(cohort, labels, "patients of a class", workable)
    return [set((positive + negative)[fold :: cohort.folds]) for fold in range(cohort.folds)]


def _deal_sites(cohort: Cohort, entries: list[Entry], labels: Labels) -> list[set[str]]:
    if siteless := sorted(entry.slide_id for entry in entries if entry.site is None):
        raise UserError(
            f"The cohort {cohort.name!r} sets `folds_by_site`, but has no site for the slides "
            f"{listing(map(repr, siteless))}. Give each one in a column that `labels.site` names."
        )
    blocks = _site_blocks(entries, cohort.seed)
    if tested := _balance(blocks, labels, cohort.folds):
        return tested
    counts = range(2, min(len(blocks), 2 * cohort.folds) + 1)
    workable = [n for n in counts if _balance(blocks, labels, n)]
    raise _too_few(cohort, labels, f"separate sites ({len(blocks)}) with each class", workable)


def _site_blocks(entries: list[Entry], seed: int) -> list[set[str]]:
    """The patients of each site, largest first. Sites that share a patient are one block."""
    by_site = grouped(entries, lambda entry: str(entry.site))
    blocks: list[set[str]] = []
    for site in _shuffled(by_site, seed):
        patients = {entry.patient_id for entry in by_site[site]}
        joined = patients.union(*(block for block in blocks if block & patients))
        blocks = [*(block for block in blocks if not block & patients), joined]
    return sorted(blocks, key=len, reverse=True)


def _balance(blocks: list[set[str]], labels: Labels, n_folds: int) -> list[set[str]] | None:
    """Each block joins the fold that is shortest of its classes. None if a fold cannot be run."""
    totals = Counter(labels.values())
    tested: list[set[str]] = [set() for _ in range(n_folds)]
    counts: list[Counter[bool]] = [Counter() for _ in range(n_folds)]
    for block in blocks:
        own = Counter(labels[patient] for patient in block)
        crowding = [
            sum(count[c] * own[c] / totals[c] ** 2 for c in sorted(own)) for count in counts
        ]
        fold = min(range(n_folds), key=lambda each: (crowding[each], len(tested[each])))
        tested[fold] |= block
        counts[fold] += own
    left = min(totals[label] - count[label] for count in counts for label in (True, False))
    return tested if all(tested) and left >= _MIN_TRAINING_PATIENTS else None


def _too_few(cohort: Cohort, labels: Labels, what: str, workable: list[int]) -> UserError:
    counts = Counter(labels.values())
    if workable:
        remedy = f"Set `folds: {min(workable, key=lambda n: abs(n - cohort.folds))}`"
    elif cohort.folds_by_site:
        remedy = "No number of folds would work. Remove `folds_by_site`"
    else:
        remedy = "It takes 3 of each class, with `folds: 3`. Check the label table"
    return UserError(
        f"The cohort {cohort.name!r} has {counts[True]} positive and {counts[False]} negative "
        f"patients: too few {what} for {cohort.folds} folds. {remedy}, or add patients."
    )
