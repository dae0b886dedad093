"""The concepts' example tiles."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from clear_hpv_assets.report.frames import Frame
from clear_hpv_assets.report.pictures import Album, crop, picture_name
from clear_hpv_assets.report.results import Results
from clear_hpv_assets.report.slide_view import Scan

FOLDER = "tiles"
_SHOWN, _SHOWN_IN_A_ROW = 12, 8
_TILE_PX = 256
_JOB_TILES = 64


@dataclass(frozen=True)
class Example:
    cohort: str
    backbone: str
    method: str
    concept: int
    kind: str
    slide_id: str
    scan: Scan
    area: Frame

    @property
    def picture(self) -> str:
        return picture_name("tile", ".jpg", self.scan.key, self.area)


@dataclass(frozen=True)
class ExampleJob:
    """Reads tiles into a cache that all reports share, and copies them to one."""

    cache: Path
    report: Path
    examples: tuple[Example, ...]

    def run(self) -> None:
        cache, album = Album(self.cache), Album(self.report / FOLDER)
        for example in self.examples:
            if name := cache.add(
                example.picture, partial(crop, example.scan, example.area, _TILE_PX)
            ):
                album.add(name, partial(self.cache.joinpath, name))


def find_examples(results: Results) -> list[Example]:
    """Best first. An external cohort has its most attended tiles too, and its training cohort's."""
    subject = results.subject
    wanted = [(subject.cohort, ["nearest"])]
    if subject.scored_by:
        wanted = [(subject.cohort, ["nearest", "attended"]), (subject.scored_by, ["nearest"])]
    examples = []
    for cohort, kinds in wanted:
        for row in results.query(
            """SELECT backbone, method, concept, kind, slide_id, x, y, size
               FROM (FROM concept_examples WHERE cohort = $cohort AND kind IN $kinds AND rank < $n)
               JOIN (FROM tiles WHERE cohort = $cohort) USING (slide_id, tile)
               ORDER BY backbone, method, concept, kind, rank""",
            cohort=cohort,
            kinds=kinds,
            n=_SHOWN_IN_A_ROW if results.external else _SHOWN,
        ):
            x, y, size = row.pop("x"), row.pop("y"), row.pop("size")
            if scan := subject.scans.get((cohort, row["slide_id"])):
                examples.append(Example(cohort, **row, scan=scan, area=Frame(x, y, size, size)))
    return examples


def plan_examples(results: Results, report: Path, cache: Path) -> list[ExampleJob]:
    wanted = {example.picture: example for example in find_examples(results)}
    missing = [each for name, each in wanted.items() if not (report / FOLDER / name).exists()]
    return [
        ExampleJob(cache, report, tuple(missing[start : start + _JOB_TILES]))
        for start in range(0, len(missing), _JOB_TILES)
    ]
