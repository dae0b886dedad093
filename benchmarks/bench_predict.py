"""`predict` on one real slide, start-up included, beside the first release and the plain recipe.

The plain recipe only embeds: OpenSlide, Pillow and eager timm on every core, in a new process. It
is given the tiles' positions.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import yaml
from torch.utils.data import DataLoader

from benchmarks.bench_embedding import VIT_S, UsualTiles, row, usual_embeddings
from benchmarks.harness import Row
from benchmarks.released import TODAY, check_out, command, cost_of
from clear_hpv_assets.demo.cohorts import write_cohort
from clear_hpv_assets.features.catalog import CATALOG
from clear_hpv_assets.slides.settings import TileSettings
from clear_hpv_assets.slides.tiling import tile_slide
from clear_hpv_assets.store.bags import read_embeddings

TILES = {"size_px": 128}
"""Smaller than usual, so that a biopsy has as many tiles as a small resection."""


def run(scratch: Path) -> Iterator[Row]:
    if not (data := os.environ.get("CLEAR_HPV_TEST_DATA")):
        return
    slide, file = Path(data, "biopsies/pancreas-20x.svs").resolve(), scratch / "plain.npy"
    write_cohort(scratch / "drawn", 12, seed=0, grid=(2, 2))
    tiling = tile_slide(slide, TileSettings(**TILES))
    np.save(file, tiling.xy)
    # Beyond the slide's edge the plain recipe reads black, and we read white.
    inside = (tiling.xy + tiling.size <= (tiling.info.width, tiling.info.height)).all(axis=1)
    plain = [sys.executable, "-m", __name__, slide, file, str(tiling.size)]
    plain_seconds = cost_of(plain).seconds
    for name, code in [("the first release", check_out(scratch)), ("today", TODAY)]:
        study = _trained(scratch / name, code)
        seconds = command(code, study, "predict", "drawn", slide).seconds
        bags = study.glob("results/outputs/embeddings/*/embeddings.parquet")
        bag = read_embeddings(max(bags, key=lambda each: each.stat().st_size))
        yield row(
            f"`predict` by {name}: {len(bag):,} tiles, ViT-S/16",
            f"{plain_seconds:.0f} s",
            f"{seconds:.0f} s",
            plain_seconds / seconds,
            "1.2x, or 1.7x in bfloat16",
            (bag[inside], np.load(file)[inside]),
        )


def _trained(study: Path, code: Path) -> Path:
    labels = {"table": "../../drawn/labels.csv", "label": "hpv_status", "positive": "HPV+"}
    labels |= {"slide": "slide_id", "patient": "case_id"}
    cohort = {"slides": "../../drawn/slides", "labels": labels, "tiles": TILES, "encoder": VIT_S}
    (study / "cohorts").mkdir(parents=True)
    (study / "cohorts/drawn.yaml").write_text(yaml.safe_dump(cohort | {"folds": 3}))
    command(code, study, "run")
    return study


if __name__ == "__main__":
    path, positions, size = sys.argv[1:]
    model = timm.create_model(VIT_S, pretrained=True, num_classes=0).eval()
    tiles = UsualTiles(Path(path), np.load(positions), CATALOG[VIT_S].network, int(size))
    np.save(positions, np.concatenate(list(usual_embeddings(model, DataLoader(tiles, 32)))))
