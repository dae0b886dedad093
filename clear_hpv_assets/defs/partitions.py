"""Assets are partitioned by cohort, or by cohort and fold. Both sets follow the study."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg

from clear_hpv_assets.cohorts.file import cohort_files, load_cohort
from clear_hpv_assets.cohorts.folds import clam_files
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.layout import Layout

COHORTS = dg.DynamicPartitionsDefinition(name="cohort")
FOLDS = dg.DynamicPartitionsDefinition(name="fold")
COHORT_FOLDS = dg.MultiPartitionsDefinition({"cohort": COHORTS, "fold": FOLDS})
USUAL_FOLDS = 10


def partition_key(file_stem: str) -> str:
    """A cohort's name, or for a misnamed file something that Dagster can show its error under."""
    return "".join(c if c.isascii() and (c.isalnum() or c in "._-") else "_" for c in file_stem)


def sync_cohorts(instance: dg.DagsterInstance, layout: Layout) -> None:
    names = [partition_key(name) for name in cohort_files(layout.cohorts)]
    instance.add_dynamic_partitions("cohort", names)
    for removed in set(instance.get_dynamic_partitions("cohort")) - set(names):
        instance.delete_dynamic_partition("cohort", removed)
    ensure_folds(instance, max([USUAL_FOLDS, *_fold_counts(layout)]))


def _fold_counts(layout: Layout) -> Iterator[int]:
    for path in cohort_files(layout.cohorts).values():
        with suppress(UserError):
            cohort = load_cohort(path)
            yield len(clam_files(cohort.clam_run)) if cohort.clam_run else cohort.folds


def ensure_folds(instance: dg.DagsterInstance, count: int) -> None:
    known = len(instance.get_dynamic_partitions("fold"))
    # One at a time: ranges of partitions go by the order in which they were added.
    for fold in range(known, count):
        instance.add_dynamic_partitions("fold", [str(fold)])


def cohort_named(layout: Layout, key: str) -> str:
    names = cohort_files(layout.cohorts)
    return key if key in names else next((n for n in names if partition_key(n) == key), key)


def folds_by_cohort(context: dg.AssetExecutionContext) -> dict[str, list[int]]:
    """The partitions of this run, which may span folds and cohorts."""
    folds: dict[str, list[int]] = {}
    for key in sorted(context.partition_keys):
        cohort, _, fold = key.rpartition("|")
        folds.setdefault(cohort, []).append(int(fold))
    return folds
