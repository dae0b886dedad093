"""Which outputs a cohort shows. One file says so, and is replaced in one step."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.schemas import TABLES, Table

_FILE = "published.json"


@dataclass(frozen=True)
class Publication:
    """Paths are relative to `results/outputs`, so that a study can be moved."""

    cohort: str
    prepared: str
    """The folder with the slide table and the settings behind these results."""
    slide_files: dict[str, dict[str, str]]
    """For `tiles` and `embeddings`, each slide's file."""
    folders: dict[str, list[str]] = field(default_factory=dict)
    """By step, the folders whose tables are shown."""
    key: str | None = None
    """The results' fingerprint, or None while there are only slides and splits."""
    scored_by: str | None = None
    training_key: str | None = None
    """For an external cohort, the `key` of the training cohort that scored it."""

    def showing(self, layout: Layout, step: str, folders: Iterable[Path]) -> "Publication":
        names = [str(folder.relative_to(layout.outputs)) for folder in folders]
        return replace(self, folders={**self.folders, step: names})

    def files(self, layout: Layout) -> dict[Table, list[Path]]:
        by_name = {f"{table.name}.parquet": table for table in TABLES}
        found: dict[Table, list[Path]] = {table: [] for table in TABLES}
        for folder in [self.prepared, *(f for step in self.folders.values() for f in step)]:
            for file in sorted((layout.outputs / folder).iterdir()):
                if file.name in by_name:
                    found[by_name[file.name]].append(file)
        return found


def save_publication(layout: Layout, publication: Publication) -> None:
    write_json(layout.states / publication.cohort / _FILE, asdict(publication))


def load_publication(layout: Layout, cohort: str) -> Publication | None:
    stored = read_json(layout.states / cohort / _FILE)
    return Publication(**stored) if stored else None


def visible_publications(layout: Layout) -> dict[str, Publication]:
    """Those of the cohorts whose files are still there.

    An external cohort shows no results while its training cohort shows newer models than the
    ones that scored it: concept 3 would mean two things.
    """
    stored = {
        name: publication
        for name in cohort_files(layout.cohorts)
        if (publication := load_publication(layout, name))
    }
    for name, publication in stored.items():
        if publication.scored_by:
            training = stored.get(publication.scored_by)
            if training is None or training.key != publication.training_key:
                stored[name] = replace(publication, folders={}, key=None)
    return stored
