"""Small studies with a planted answer, and ways to look into them."""

import csv
import shutil
import sysconfig
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
import yaml

from clear_hpv_assets import Study
from clear_hpv_assets.store.schemas import TABLES

COMMAND = str(Path(sysconfig.get_path("scripts"), "clear-hpv"))
WIDTH = 16
TISSUES = np.random.default_rng(0).normal(size=(4, WIDTH)) * 2
TELLING = 0
"""The tissue that only positive slides hold."""

LABELS = {"slide": "slide_id", "patient": "case_id", "label": "hpv_status", "positive": "HPV+"}
QUICK = {
    "folds": 3,
    "concepts": {"k": 4},
    "training": {
        "hidden_width": 32,
        "attention_width": 16,
        "learning_rate": 0.005,
        "max_epochs": 6,
    },
}


def planted_tissues(number, n_tiles=60):
    """Each tile's tissue. Even slides are positive."""
    tissues = np.random.default_rng(number).integers(1, 4, n_tiles)
    tissues[: n_tiles // 3 if number % 2 == 0 else 0] = TELLING
    return tissues


def write_bags(root, name, numbers, n_tiles=60):
    """Feature files and a label table, and the cohort file's keys for them."""
    folder = root / "data" / name
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in numbers:
        noise = np.random.default_rng([1, number]).normal(size=(n_tiles, WIDTH)) * 0.3
        bag = TISSUES[planted_tissues(number, n_tiles)] + noise
        torch.save(torch.tensor(bag, dtype=torch.float32), folder / f"s{number:03}.pt")
        rows.append(
            {
                "slide_id": f"s{number:03}",
                "case_id": f"p{number:03}",
                "hpv_status": "HPV-" if number % 2 else "HPV+",
                "hospital": "AB"[number // 2 % 2],
                "vital_status": "dead" if number % 2 or number % 3 == 0 else "alive",
                "months": 5 + number % 7 + (0 if number % 2 else 30),
            }
        )
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return {
        "features": f"../data/{name}",
        "labels": {"table": f"../data/{name}/labels.csv"} | LABELS,
    }


def write_cohort_file(root, name, settings):
    (root / "cohorts").mkdir(parents=True, exist_ok=True)
    (root / "cohorts" / f"{name}.yaml").write_text(yaml.safe_dump(settings))


def edit_cohort_file(root, name, **changes):
    settings = yaml.safe_load((root / "cohorts" / f"{name}.yaml").read_text())
    write_cohort_file(root, name, settings | changes)


def tiny_encoder(root):
    """A small network with random weights, which needs no download."""
    import safetensors.torch
    import timm

    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model("test_resnet", num_classes=0)
    root.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(model.state_dict(), root / "encoder.safetensors")
    return {"name": "test_resnet", "weights": "../encoder.safetensors"}


def write_slide_cohort(root, name, n_patients, grid=(4, 4), **settings):
    from clear_hpv_assets.demo.cohorts import write_cohort

    write_cohort(root / "data" / name, n_patients, seed=0, grid=grid, tile_px=128)
    labels = {"table": f"../data/{name}/labels.csv"} | LABELS
    own = {"slides": f"../data/{name}/slides", "labels": labels, "tiles": {"size_px": 128}}
    write_cohort_file(root, name, own | QUICK | {"encoder": tiny_encoder(root)} | settings)
    return sorted((root / "data" / name / "slides").iterdir())


def copy_of(study, folder, results=True):
    skipped = shutil.ignore_patterns(*([] if results else ["results", "dagster_home"]))
    return Study(shutil.copytree(study.layout.root, folder, ignore=skipped))


def stored(study, step):
    """Each finished output of a step, with the moment that it was written."""
    folders = (study.layout.outputs / step).glob("[!.]*")
    return {(folder.name, folder.stat().st_mtime_ns) for folder in folders}


def assert_same_results(one, other):
    """Every view, but for MLflow's version numbers, which count a study's own history."""
    with one.connect() as left, other.connect() as right:
        for table in TABLES:
            left_out = "EXCLUDE (mlflow_version)" if table.name.endswith("models") else ""
            query = f"SELECT * {left_out} FROM {table.name} ORDER BY ALL"
            frames = left.sql(query).df(), right.sql(query).df()
            pd.testing.assert_frame_equal(*frames, check_exact=True, obj=table.name)


def values(study, query, *parameters):
    with study.connect() as connection:
        return [row[0] for row in connection.execute(query, parameters).fetchall()]


def copy_bag(source, target, noise=0.0):
    """The same tiles in another order and another tool's format."""
    bag = torch.load(source).numpy()[::-1]
    with h5py.File(target, "w") as file:
        file["features"] = bag + noise * np.random.default_rng(0).normal(size=bag.shape)


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
