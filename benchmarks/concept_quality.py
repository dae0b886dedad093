"""Agreement, AUC and stability of the concept methods: the tables of docs/concepts.md.

    python -m benchmarks.concept_quality DATA CACHE [--seeds 2]

DATA is the folder of test data. CACHE keeps the trained backbones and the mosaic's embeddings.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import timm
import torch
from PIL import ImageOps
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from clear_hpv_assets.concepts.alignment import align
from clear_hpv_assets.concepts.classifiers import fit_classifiers
from clear_hpv_assets.concepts.discovery import discover
from clear_hpv_assets.concepts.settings import method_names
from clear_hpv_assets.concepts.states import TileStates
from clear_hpv_assets.explainer import tile_states
from clear_hpv_assets.mil import weights
from clear_hpv_assets.mil.backbone import Backbone
from clear_hpv_assets.mil.clam_checkpoint import load_clam_checkpoint
from clear_hpv_assets.mil.inference import infer
from clear_hpv_assets.mil.settings import TrainingSettings
from clear_hpv_assets.mil.training import train

K = 10
N_FOLDS = 10
MOSAIC_TILE_UM = 75
HPV_LABELS = {"HPV+": True, "positive": True, "HPV-": False, "negative": False}


@dataclass(frozen=True)
class Cohort:
    name: str
    table: pd.DataFrame
    """slide_id, case_id, label"""
    bags: list[np.ndarray]
    tissue: np.ndarray | None = None
    """The true class of every tile, in the order of the bags."""
    others: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Slides from elsewhere, to see which are flagged as unfamiliar."""


@dataclass(frozen=True)
class Fold:
    model: Backbone
    training: np.ndarray
    test: np.ndarray


def tcga_cohorts(data: Path) -> Iterator[Cohort]:
    def bags(table: pd.DataFrame, cancer: str) -> list[np.ndarray]:
        files = (data / f"tcga/{cancer}/features/{slide}.pt" for slide in table.slide_id)
        return [torch.load(file, weights_only=True).numpy() for file in files]

    paper = pd.read_csv(data / "tcga/hnsc/labels.csv")
    slides = pd.Series(sorted(file.stem for file in (data / "tcga/hnsc/features").glob("*.pt")))
    patients = pd.read_csv(data / "tcga/tables/TCGA-HNSC-DX_CLINI.csv", index_col="PATIENT")
    every = pd.DataFrame({"slide_id": slides, "case_id": slides.str[:12]})
    every["hpv_status"] = every.case_id.map(patients.HPV_status)
    cervix = bags(pd.read_csv(data / "tcga/cesc/labels.csv"), "cesc")
    for name, table in (("paper", paper), ("all_hnsc", every)):
        table = table.assign(label=table.hpv_status.map(HPV_LABELS))
        table = table.dropna(subset="label").astype({"label": bool}).reset_index()
        own = bags(table, "hnsc")
        yield Cohort(name, table, own, others={"cervix": cervix, "noise": noise_like(own)})


def noise_like(bags: list[np.ndarray]) -> list[np.ndarray]:
    """Gaussian noise that has each feature's own mean and spread."""
    x = np.concatenate(bags, dtype=np.float32)
    draws = np.random.default_rng(0).standard_normal((10, 50, x.shape[1]), np.float32)
    return list(x.mean(axis=0) + x.std(axis=0) * draws)


def mosaic_cohort(data: Path, cache: Path) -> Cohort:
    def embedded(part: str, change: str, n_slides: int | None = None) -> list[np.ndarray]:
        file = cache / f"mosaic_{part}_{change}.npy"
        if not file.exists():
            slides = list(pd.read_csv(data / f"mosaic/{part}/truth.csv").groupby("slide_id"))
            folder = data / f"mosaic/{part}/slides"
            np.save(file, [embed(folder / f"{s}.svs", xy, change) for s, xy in slides[:n_slides]])
        return list(np.load(file))

    table = pd.read_csv(data / "mosaic/train/labels.csv").sort_values("slide_id", ignore_index=True)
    table["label"] = table.label == "immune-rich"
    truth = pd.read_csv(data / "mosaic/train/truth.csv").sort_values("slide_id", kind="stable")
    others = {
        "external": embedded("external", "none"),
        "inverted": embedded("external", "inverted", 4),
        "noise": embedded("external", "noise", 1),
    }
    return Cohort("mosaic", table, embedded("train", "none"), truth.tissue.to_numpy(), others)


@torch.no_grad()
def embed(path: Path, positions: pd.DataFrame, change: str) -> np.ndarray:
    encoder = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with openslide.OpenSlide(path) as slide:
        size = round(MOSAIC_TILE_UM / float(slide.properties["openslide.mpp-x"]))
        corners = zip(positions.x, positions.y, strict=True)
        tiles = [slide.read_region(xy, 0, (size, size)).convert("RGB") for xy in corners]
    if change == "inverted":
        tiles = [ImageOps.invert(tile) for tile in tiles]
    pixels = np.stack([tile.resize((224, 224)) for tile in tiles]) / np.float32(255)
    if change == "noise":
        pixels = np.random.default_rng(0).random(pixels.shape, np.float32)
    scaled = (pixels - encoder.pretrained_cfg["mean"]) / encoder.pretrained_cfg["std"]
    return encoder(torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2)).half().numpy()


def trained_folds(cohort: Cohort, seed: int, cache: Path) -> Iterator[Fold]:
    def splits(rows: np.ndarray, n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        table = cohort.table.iloc[rows]
        splitter = StratifiedGroupKFold(n, shuffle=True, random_state=seed)
        return ((rows[a], rows[b]) for a, b in splitter.split(rows, table.label, table.case_id))

    def side(rows: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        return [cohort.bags[row] for row in rows], cohort.table.label.to_numpy()[rows]

    for fold, (training, test) in enumerate(splits(np.arange(len(cohort.bags)), N_FOLDS)):
        file = cache / f"{cohort.name}_{seed}_{fold}.safetensors"
        if not file.exists():
            fit, val = next(splits(training, 8))
            weights.save(
                train("clam", *side(fit), *side(val), TrainingSettings(), seed).model, file
            )
        yield Fold(weights.load(file), training, test)


def clam_folds(cohort: Cohort, run: Path) -> Iterator[Fold]:
    for fold in range(N_FOLDS):
        split = pd.read_csv(run / f"splits_{fold}.csv")
        model = load_clam_checkpoint(run / f"s_{fold}_checkpoint.pt", cohort.bags[0].shape[1])
        training = cohort.table.slide_id.isin([*split.train, *split.val])
        test = cohort.table.slide_id.isin(split.test)
        yield Fold(model, np.flatnonzero(training), np.flatnonzero(test))


def project(model: Backbone, bags: list[np.ndarray]) -> tuple[list[TileStates], np.ndarray]:
    outputs = [infer(model, bag) for bag in bags]
    states = list(map(tile_states, bags, outputs))
    return states, np.array([out.margin for out in outputs])


def measure(
    cohort: Cohort, folds: Iterator[Fold], methods: list[str], seed: int, scratch: Path
) -> Iterator[tuple[str, str, float]]:
    """(method, measure, value) for each fold, and stability over them all."""
    labels = cohort.table.label.to_numpy()
    concepts: dict[str, list[np.ndarray]] = {}
    for fold in folds:
        states, margins = project(fold.model, cohort.bags)
        others = {name: project(fold.model, bags)[0] for name, bags in cohort.others.items()}
        truth, decided = labels[fold.test], margins[fold.test] > 0
        yield "backbone", "auc", roc_auc_score(truth, margins[fold.test])
        training = [states[row] for row in fold.training]
        found = discover(training, [len(s) for s in training], methods, K, seed, scratch)
        for method, discovered in found.items():
            model, weighting = discovered.model, list(discovered.fractions)[-1]
            held_out = [model.assign(states[row]) for row in fold.test]
            fractions = np.array([slide.fractions[weighting] for slide in held_out])
            for name, classifier in fit_classifiers(
                method,
                discovered.fractions[weighting],
                labels[fold.training],
                margins[fold.training],
            ).items():
                scores = classifier.score(fractions)
                yield method, f"{name} auc", roc_auc_score(truth, scores)
                yield method, f"{name} agreement", np.mean((scores > classifier.cutoff) == decided)
            if model.has_concepts:
                assigned = model.place(TileStates.concatenate(states)).concept
                concepts.setdefault(method, []).append(assigned)
                if cohort.tissue is not None:
                    yield (
                        method,
                        "tissue nmi",
                        normalized_mutual_info_score(cohort.tissue, assigned),
                    )
            if method == "aw_h":
                yield "flagged", "held out", np.mean([slide.unfamiliar for slide in held_out])
                for name, slides in others.items():
                    yield "flagged", name, np.mean([model.assign(s).unfamiliar for s in slides])
    for method, assignments in concepts.items():
        yield method, "stability", np.nanmean(align(np.array(assignments), K).stability)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--methods", nargs="+", default=method_names())
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    paper, all_hnsc = tcga_cohorts(args.data)
    rows = []
    for seed in range(args.seeds):
        runs = [("clam_run", paper, clam_folds(paper, args.data / "tcga/clam_run"))]
        for cohort in (paper, all_hnsc, mosaic_cohort(args.data, args.cache)):
            runs.append((cohort.name, cohort, trained_folds(cohort, seed, args.cache)))
        for name, cohort, folds in runs:
            rows += [(name, *row) for row in measure(cohort, folds, args.methods, seed, args.cache)]
    table = pd.DataFrame(rows, columns=["cohort", "method", "measure", "value"])
    means = table.pivot_table("value", ["method", "measure"], "cohort", sort=False)
    print(means.sort_index().round(3).to_string())


if __name__ == "__main__":
    main()
