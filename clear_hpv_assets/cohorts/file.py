"""Finding and loading cohort files."""

import re
from pathlib import Path

from pydantic import BaseModel

from clear_hpv_assets.cohorts.clam_splits import clam_files
from clear_hpv_assets.cohorts.document import read_document
from clear_hpv_assets.cohorts.keys import to_cohort
from clear_hpv_assets.cohorts.settings import Cohort
from clear_hpv_assets.cohorts.values import did_you_mean
from clear_hpv_assets.errors import UserError

_INHERITED = ("tiles", "encoder", "backbones", "training", "folds", "seed", "concepts")
_SAFE_NAME = re.compile(r"[A-Za-z0-9]+([._-]{1,2}[A-Za-z0-9]+)*")
_MAX_NAME_LENGTH = 64


def cohort_files(folder: Path) -> dict[str, Path]:
    """The folder's cohort files by name, in order of name."""
    return {path.stem: path for path in _yaml_files(folder)}


def load_cohort(path: Path) -> Cohort:
    """The checked cohort, with absolute paths and what it inherits through `scored_by`.

    No slide, table or other data is touched, so a cohort loads while its drive is unplugged.
    """
    path = Path(path).absolute()
    cohort = _load_stated(path)
    if cohort.scored_by is None:
        return cohort
    files = cohort_files(path.parent)
    stated = f"{path}: `scored_by` is {cohort.scored_by!r}"
    if cohort.scored_by not in files:
        raise UserError(
            f"{stated}, but {path.parent} has no such cohort. Name a training cohort's file, less "
            f"its extension.{did_you_mean(cohort.scored_by, set(files) - {cohort.name})}"
        )
    training = _load_stated(files[cohort.scored_by])
    if training.scored_by is not None:
        raise UserError(f"{stated}, which is itself external. Name a training cohort.")
    return _inherit(cohort, training, path)


def input_files(cohort: Cohort) -> list[Path]:
    """The tables that shape the cohort's roster and folds."""
    labels = cohort.labels
    tables = [labels.table, labels.slide_table] if labels else []
    splits = [fold.splits for fold in clam_files(cohort.clam_run)] if cohort.clam_run else []
    return [path for path in (*tables, *splits) if path]


def check_name(path: Path) -> None:
    """Refuse a cohort file whose name could not serve as a folder name and a partition key."""
    name = path.stem
    # SQL engines read a partition called `null` as no value.
    is_safe = _SAFE_NAME.fullmatch(name) and ".." not in name and name.lower() != "null"
    if not is_safe or len(name) > _MAX_NAME_LENGTH:
        raise UserError(
            f"{path}: {name!r} cannot name a cohort. Use up to {_MAX_NAME_LENGTH} letters (a to "
            "z) and digits, joined by - or _."
        )
    for other in _yaml_files(path.parent):
        if other.stem.lower() == name.lower() and other.name != path.name:
            raise UserError(f"{path} and {other.name} name the same cohort. Rename one.")


def _yaml_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.glob("[!.~]*")
        if path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    )


def _load_stated(path: Path) -> Cohort:
    check_name(path)
    return to_cohort(read_document(path), path)


def _inherit(external: Cohort, training: Cohort, path: Path) -> Cohort:
    inherited = {key: getattr(training, key) for key in _INHERITED}
    # What one scanner's files fail to state says nothing about another's.
    inherited["tiles"] = training.tiles.model_copy(update={"assume_mpp": external.tiles.assume_mpp})
    merged = external.model_copy(update={**inherited, "training_labels": training.labels})
    _refuse_conflicts(external, merged, f"{path}: `", training.name)
    if name := min(external.outcomes.keys() - training.outcomes.keys(), default=None):
        raise UserError(
            f"{path}: `outcomes.{name}` cannot be scored, as the cohort {training.name!r} fits no "
            f"outcome of that name. Add it there, or remove it here."
            f"{did_you_mean(name, training.outcomes)}"
        )
    return merged


def _refuse_conflicts(stated: BaseModel, merged: BaseModel, prefix: str, training: str) -> None:
    for key in sorted(stated.model_fields_set):
        own, inherited = getattr(stated, key), getattr(merged, key)
        if isinstance(own, BaseModel):
            _refuse_conflicts(own, inherited, f"{prefix}{key}.", training)
        elif own != inherited:
            raise UserError(
                f"{prefix}{key}` is {own}, but the cohort {training!r}, whose models score this "
                f"one, has {inherited}. Remove the key."
            )
