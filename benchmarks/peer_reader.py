"""Time slide2vec's cuCIM reader. Run by `bench_reader` in an environment of its own:

    python -m venv peer && peer/bin/pip install "slide2vec[cucim]==7.1.*"
    peer/bin/pip install --no-deps "cuda-bindings<13"  # lets cuCIM load without a GPU

Usage: peer_reader.py SLIDE TILES.npz OUT.npz
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from slide2vec.data.tile_reader import OnTheFlyBatchTileCollator
from slide2vec.runtime.preprocessing import (
    apply_batch_transform_spec,
    build_batch_transform_spec,
    prepare_batch_tensor,
)
from torchvision import transforms


def main(slide: str, tiles_file: str, out_file: str) -> None:
    torch.set_num_threads(1)
    job = np.load(tiles_file)
    xy, size, input_px = job["xy"].astype(np.int64), int(job["size"]), int(job["input_px"])
    # The fields of its TilingResult that the reader uses, so that both sides read the same tiles.
    tiling = SimpleNamespace(
        x=xy[:, 0],
        y=xy[:, 1],
        num_tiles=len(xy),
        read_level=0,
        read_tile_size_px=size,
        tile_size_lv0=size,
        step_px_lv0=size,
        requested_tile_size_px=int(job["tile_px"]),
        overlap=0.0,
        level_downsamples=[1.0],
    )
    steps = [
        transforms.Resize((input_px, input_px)),
        transforms.ToTensor(),
        transforms.Normalize(job["mean"].tolist(), job["std"].tolist()),
    ]
    spec = build_batch_transform_spec(transforms.Compose(steps))

    def to_float(batch: torch.Tensor) -> torch.Tensor:
        return apply_batch_transform_spec(prepare_batch_tensor(batch), spec)

    def read(finish: Callable[[torch.Tensor], torch.Tensor]) -> tuple[float, torch.Tensor, list]:
        """CPU seconds for all tiles, and the last batch with the numbers of its tiles."""
        start = time.process_time()
        collator = OnTheFlyBatchTileCollator(
            image_path=Path(slide), tiling_result=tiling, num_cucim_workers=1
        )
        order = collator.ordered_indices
        for positions in collator.build_batch_sampler(batch_size=64, dataset_indices=order):
            indices, batch, _ = collator(order[positions].tolist())
            batch = finish(batch)
        return time.process_time() - start, batch, indices.tolist()

    repeats = range(int(job["repeats"]))
    _, sample, indices = read(to_float)
    np.savez(
        out_file,
        float_seconds=min(read(to_float)[0] for _ in repeats),
        uint8_seconds=min(read(lambda batch: batch)[0] for _ in repeats),
        sample=sample.numpy(),
        indices=indices,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
