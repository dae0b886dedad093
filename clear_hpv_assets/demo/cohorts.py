"""Synthetic cohorts: made-up patients whose label and survival follow from planted tissue."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from clear_hpv_assets.demo.sections import Section, draw_section
from clear_hpv_assets.demo.slides import write_slide
from clear_hpv_assets.demo.textures import TISSUES, Stain

_Row = dict[str, str | float]

_USUAL_STAIN = Stain()
_WARMER_STAIN = Stain(haematoxylin=(1.3, 1.85, 0.85), eosin=(0.13, 1.3, 0.72))
_FOLLOW_UP_MONTHS = (36, 96)

_NOTICE = "# Synthetic: the slides are drawn, and the patients and their outcomes are made up.\n"
_LABELS = """\
slides: ../demo/{name}/slides
labels:
  table: ../demo/{name}/labels.csv
  slide: slide_id
  patient: case_id
  label: hpv_status
  positive: HPV+
  site: site
outcomes:
  death: {{column: vital_status, positive: deceased, time: months}}
"""
_SETTINGS = {
    "demo": "encoder: resnet18.a1_in1k\nfolds: 5\n",
    "demo_external": "scored_by: demo\n",
}


def write_demo(folder: Path) -> list[str]:
    """Put the two demo cohorts into a study's folder, and return their names.

    What is there already is kept, a cohort file that the user edited included.
    """
    training, external = (folder / "demo" / name for name in _SETTINGS)
    if not _is_whole(training):
        write_cohort(training, 40, seed=0, grid=(8, 8), prefix="synthetic-", second_slides=3)
    if not _is_whole(external):
        write_cohort(
            external,
            12,
            seed=3,
            grid=(8, 8),
            tile_px=512,
            mpp=0.25,
            prefix="synthetic-external-",
            sites=("Site D",),
            stain=_WARMER_STAIN,
        )
    (folder / "cohorts").mkdir(exist_ok=True)
    for name, settings in _SETTINGS.items():
        path = folder / "cohorts" / f"{name}.yaml"
        if not path.exists():
            path.write_text(_NOTICE + _LABELS.format(name=name) + settings, encoding="utf-8")
    return list(_SETTINGS)


def write_cohort(
    folder: Path,
    n_patients: int,
    seed: int,
    grid: tuple[int, int] = (4, 4),
    tile_px: int = 256,
    mpp: float = 0.5,
    prefix: str = "P",
    second_slides: int = 0,
    sites: tuple[str, ...] = ("Site A", "Site B", "Site C"),
    stain: Stain = _USUAL_STAIN,
) -> list[str]:
    """Draw `slides/*.svs`, `labels.csv` and `truth.csv` into `folder`, and return the slide ids.

    A slide is `grid` (rows, columns) tiles of `tile_px` level-0 pixels, about two thirds of them
    tissue. Every other patient is HPV+, and the first `second_slides` patients have two slides.

    `labels.csv`: case_id, slide_id, hpv_status, site, vital_status, months.
    `truth.csv`, for each tile that is at least a quarter tissue: slide_id, x, y, size, tissue
    (the commonest of `TISSUES`), purity (its share of the tile), covered (all tissue's share).
    """
    shape_px = (grid[0] * tile_px, grid[1] * tile_px)
    labels: list[_Row] = []
    truth: list[_Row] = []
    for patient in range(n_patients):
        rng = np.random.default_rng([seed, patient])
        case_id = f"{prefix}{patient + 1:03d}"
        positive = patient % 2 == 0
        shares = _tissue_shares(positive, rng)
        clinical: _Row = {
            "hpv_status": "HPV+" if positive else "HPV-",
            "site": sites[patient // 2 % len(sites)],
            **_survival(shares, rng),
        }
        for block in "AB" if patient < second_slides else "A":
            slide_id = f"{case_id}-{block}"
            section = draw_section(shape_px, mpp, shares, stain.varied(rng, 0.06), rng)
            write_slide(folder / "slides" / f"{slide_id}.svs", section.rgb, mpp)
            labels.append({"case_id": case_id, "slide_id": slide_id, **clinical})
            truth += [{"slide_id": slide_id, **tile} for tile in _tiles(section, tile_px)]
    _write_table(folder / "truth.csv", truth)
    _write_table(folder / "labels.csv", labels)
    return [str(row["slide_id"]) for row in labels]


def _tissue_shares(positive: bool, rng: np.random.Generator) -> dict[str, float]:
    """HPV+ tumours are mostly basaloid, and more inflamed. The others mostly keratinize."""
    typical, atypical = rng.uniform(0.3, 0.55), rng.uniform(0, 0.08)
    return {
        "basaloid": typical if positive else atypical,
        "keratinizing": atypical if positive else typical,
        "inflamed": rng.uniform(0.08, 0.28) if positive else rng.uniform(0.02, 0.22),
    }


def _survival(shares: dict[str, float], rng: np.random.Generator) -> _Row:
    """Proportional hazards: keratin harms, lymphocytes protect, and follow-up ends at random."""
    deaths_per_month = 0.009 * np.exp(3.5 * shares["keratinizing"] - 6 * shares["inflamed"])
    death = 1 + rng.exponential(1 / deaths_per_month)
    last_visit = rng.uniform(*_FOLLOW_UP_MONTHS)
    return {
        "vital_status": "deceased" if death <= last_visit else "living",
        "months": round(min(death, last_visit), 1),
    }


def _tiles(section: Section, size: int) -> Iterator[_Row]:
    height, width = section.rgb.shape[:2]
    for y in range(0, height, size):
        for x in range(0, width, size):
            shares = section.shares(x, y, size)
            if shares.sum() >= 0.25:
                yield {
                    "x": x,
                    "y": y,
                    "size": size,
                    "tissue": TISSUES[shares.argmax()],
                    "purity": round(shares.max(), 3),
                    "covered": round(shares.sum(), 3),
                }


def _write_table(path: Path, rows: list[_Row]) -> None:
    unfinished = path.with_name(f".{path.name}.part")
    with unfinished.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    unfinished.replace(path)


def _is_whole(folder: Path) -> bool:
    """The label table is written last, so it lists what a finished drawing must hold."""
    if not (folder / "labels.csv").exists():
        return False
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        names = [f"{row['slide_id']}.svs" for row in csv.DictReader(file)]
    return all((folder / "slides" / name).exists() for name in names)
