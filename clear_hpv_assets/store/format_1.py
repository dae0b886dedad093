"""Checking an output that the first release wrote, which has no manifest."""

import json
import zipfile
from pathlib import Path

_FILES = {
    "clinical": "clinical.parquet",
    "tiles": "record.json tiles.parquet",
    "embeddings": "record.json embeddings.parquet mean.npy",
    "slides": "intake.json slides.parquet outcomes.parquet clinical.parquet",
    "splits": "folds.json splits.parquet",
    "models": "backbone.safetensors losses.parquet",
    "elbow": "elbow.parquet",
    "centroids": "concepts.safetensors inputs.npz centroids.parquet",
    "fractions": "inputs.npz fractions.parquet familiarity.parquet tile_concepts.parquet",
    "predictions": "predictions.parquet survival_risks.parquet",
    "atlas": "concept_examples.parquet",
    "metrics": "metrics.parquet summary.parquet class_fractions.parquet concept_sources.parquet",
    "names": "set_aside.json concepts.parquet fold_concepts.parquet",
    "registry": "models.parquet",
}
_ENDINGS = {".parquet": b"PAR1", ".jpg": b"\xff\xd9", ".png": b"IEND\xaeB`\x82"}


def is_whole(folder: Path) -> bool:
    """Whether it holds its step's files, and none that is cut short."""
    try:
        files = {
            file.name: file for file in folder.iterdir() if file.is_file() and file.name[0] != "."
        }
        if "record.json" in files and json.loads(files["record.json"].read_bytes())["failure"]:
            return True
        wanted = _FILES.get(folder.parent.name, "").split()
        return files.keys() >= {*wanted} and all(map(_ends_well, files.values()))
    except (OSError, ValueError, KeyError):
        return False


def _ends_well(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        if ending := _ENDINGS.get(path.suffix):
            file.seek(size - len(ending))
            return file.read() == ending
        if path.suffix == ".safetensors":
            start = 8 + int.from_bytes(file.read(8), "little")
            tensors = json.loads(file.read(min(start, size) - 8)).values()
            return size == start + max(t.get("data_offsets", [0, 0])[1] for t in tensors)
        if path.suffix == ".npy":  # A mean vector: a header of 128 bytes, then doubles.
            return f"({(size - 128) / 8:.9g},)".encode() in file.read(128)
        if path.suffix == ".json":
            json.load(file)
        return path.suffix != ".npz" or zipfile.is_zipfile(file)
