"""Which outputs a cohort shows. One file says so, and is replaced in one step."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from clear_hpv_assets.cohorts.file import cohort_files
from clear_hpv_assets.store.files import read_json, write_json
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.outputs import is_finished
from clear_hpv_assets.store.schemas import TABLES, Table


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

    def of_slides(self, slide_ids: Collection[str]) -> "Publication":
        """Without the tiles and embeddings of any others."""
        files = {
            table: {each: own[each] for each in slide_ids if each in own}
            for table, own in self.slide_files.items()
        }
        return replace(self, slide_files=files)

    def outputs(self, layout: Layout) -> list[Path]:
        """Its folders, but for those of single slides."""
        names = [self.prepared, *(name for step in self.folders.values() for name in step)]
        return [layout.outputs / name for name in names]

    def is_whole(self, layout: Layout) -> bool:
        return all(map(is_finished, self.outputs(layout)))

    def files(self, layout: Layout) -> dict[Table, list[Path]]:
        by_name = {f"{table.name}.parquet": table for table in TABLES}
        found: dict[Table, list[Path]] = {table: [] for table in TABLES}
        for folder in self.outputs(layout):
            for file in sorted(folder.iterdir()):
                if file.name in by_name:
                    found[by_name[file.name]].append(file)
        return found


def save_publication(layout: Layout, publication: Publication) -> None:
    write_json(layout.publication(publication.cohort), asdict(publication))


def load_publication(layout: Layout, cohort: str) -> Publication | None:
    stored = read_json(layout.publication(cohort))
    return Publication(**stored) if stored else None


def visible_publications(layout: Layout) -> dict[str, Publication]:
    """Those of the cohorts whose files are still there, less what damage would show in part only.

    An external cohort shows no results while its training cohort shows newer models than the
    ones that scored it: concept 3 would mean two things.
    """
    stored = {
        name: _without_damaged_slides(layout, publication)
        for name in cohort_files(layout.cohorts)
        if (publication := load_publication(layout, name)) and publication.is_whole(layout)
    }
    for name, publication in stored.items():
        if publication.scored_by:
            training = stored.get(publication.scored_by)
            if training is None or training.key != publication.training_key:
                stored[name] = replace(publication, folders={}, key=None)
    return stored


def damage_notice(
    layout: Layout, visible: Mapping[str, Publication], names: Iterable[str]
) -> str | None:
    """Names those of the cohorts that lack rows in SQL because their stored files are damaged."""

    def is_damaged(name: str) -> bool:
        if (stored := load_publication(layout, name)) and name in visible:
            return stored.slide_files != visible[name].slide_files
        return layout.publication(name).exists()

    if damaged := list(filter(is_damaged, names)):
        return (
            f"Stored files of {', '.join(damaged)} are missing or damaged, so SQL leaves out what "
            "rests on them. `clear-hpv run` computes them again."
        )
    return None


def _without_damaged_slides(layout: Layout, publication: Publication) -> Publication:
    def is_whole(files: Iterable[str]) -> bool:
        return all(is_finished((layout.outputs / file).parent) for file in files)

    tables = publication.slide_files.items()
    whole = {table: files if is_whole(files.values()) else {} for table, files in tables}
    return replace(publication, slide_files=whole)
