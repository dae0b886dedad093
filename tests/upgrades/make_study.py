"""Makes the study that stands for a release: `python make_study.py NEW_FOLDER ARCHIVE.tar.xz`.

Run it with that release installed. The paths of the folder, the package and TMPDIR end up in the
archive, so choose neutral ones. `expected/` holds what the release itself showed.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import safetensors.torch
import tifffile
import timm
import torch
import yaml

from clear_hpv_assets import Study
from clear_hpv_assets.demo.cohorts import write_cohort

NAME = "basaloid"


def write_encoder(root):
    """Random weights. The batch norms have seen the slides, or all tiles would look alike."""
    torch.manual_seed(0)
    encoder = timm.create_model("test_resnet", num_classes=0)
    for weights in encoder.parameters():
        if weights.ndim > 1:
            weights.data = weights.sign() * weights.abs().mean()  # Two values compress well.
    slides = np.array([tifffile.imread(file) for file in sorted(root.glob("train/slides/*"))])
    pixels = torch.tensor(slides[:, 96:224, 96:224]).permute(0, 3, 1, 2) / 255
    pixels = torch.nn.functional.interpolate((pixels - 0.5) / 0.5, scale_factor=2.5)
    torch.optim.swa_utils.update_bn([pixels], encoder)
    safetensors.torch.save_file(encoder.state_dict(), root / "encoder.safetensors")


def write_inputs(root):
    (root / "cohorts").mkdir(parents=True)
    own = {
        "train": {
            "tiles": {"size_px": 64},
            "encoder": {"name": "test_resnet", "weights": "../encoder.safetensors"},
            "folds": 2,
            "concepts": {"k": "auto"},
            "training": {"hidden_width": 16, "attention_width": 8, "learning_rate": 0.005},
        },
        "external": {"scored_by": "train"},
    }
    for seed, (name, n_patients) in enumerate([("train", 12), ("external", 4), ("new", 1)]):
        write_cohort(root / name, n_patients, seed, grid=(5, 5), tile_px=64, prefix=f"{name}-")
    write_encoder(root)
    (root / "train/slides/train-012-A.svs").write_text("not a slide")
    for name, settings in own.items():
        columns = {"slide": "slide_id", "patient": "case_id", "site": "site"}
        label = {"table": f"../{name}/labels.csv", "label": "hpv_status", "positive": "HPV+"}
        death = {"column": "vital_status", "positive": "deceased", "time": "months"}
        shared = {"slides": f"../{name}/slides", "labels": columns | label}
        text = yaml.safe_dump(shared | {"outcomes": {"death": death}} | settings)
        (root / "cohorts" / f"{name}.yaml").write_text(text)


def write_expected(study):
    (folder := study.layout.root / "expected").mkdir()
    with study.connect() as connection:
        for (view,) in connection.sql("SHOW TABLES").fetchall():
            connection.sql(f"FROM {view}").write_parquet(str(folder / f"{view}.parquet"))
    rows = study.predict("train", study.layout.root / "new/slides/new-001-A.svs")
    (folder / "prediction.json").write_text(json.dumps(rows.iloc[0].to_dict(), default=bool))


def anonymous(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    root, archive = map(Path, sys.argv[1:])
    write_inputs(root)
    study = Study(root)
    study.run()
    study.name_concept("train", 0, NAME)
    write_expected(study)
    # These name the machine's Python, or are only pictures that a run draws again.
    for folder in ("dagster_home", "results/reports", "results/thumbnails", "results/predictions"):
        shutil.rmtree(root / folder)
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(root, "study", filter=anonymous)
