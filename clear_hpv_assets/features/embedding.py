"""Stream a slide's tiles through an encoder."""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clear_hpv_assets.errors import SlideError
from clear_hpv_assets.features.settings import Network
from clear_hpv_assets.features.tuning import tune
from clear_hpv_assets.slides.reader import read_tiles

_CPU_BATCH = 8
"""Small enough that a layer's output stays in the processor's cache."""
_GPU_BATCH = 128
_GPU_READERS = 8


class LoadedEncoder:
    """A network on its device, ready for uint8 tiles. Several threads may use one at once."""

    def __init__(self, network: Network, module: nn.Module, device: torch.device) -> None:
        self.network = network
        self.device = device
        self.on_gpu = device.type == "cuda"
        self.batch_size = _GPU_BATCH if self.on_gpu else _CPU_BATCH
        self._precision = gpu_precision(network) if self.on_gpu else torch.float32
        self._module: Any = tune(module, device, self._precision)
        # Repeated along a row of pixels: broadcasting over three channels is six times slower.
        self._mean = 255 * torch.tensor(network.mean, device=device).repeat(network.input_px)
        self._std = 255 * torch.tensor(network.std, device=device).repeat(network.input_px)

    def embed(self, tiles: np.ndarray) -> np.ndarray:
        """float16 (B, width) for uint8 (B, resize_px, resize_px, 3). Overflow shows as infinity."""
        return self.start(self.stage(tiles))()

    def stage(self, tiles: np.ndarray) -> Tensor:
        """Crop the tiles, and put them where the device can fetch them by itself."""
        start = (self.network.resize_px - self.network.input_px) // 2
        centre = slice(start, start + self.network.input_px)
        staged = torch.from_numpy(tiles[:, centre, centre]).contiguous()
        return staged.pin_memory() if self.on_gpu else staged

    def start(self, staged: Tensor) -> Callable[[], np.ndarray]:
        """Hand the device a batch. The function that is returned waits for its embeddings."""
        with (
            torch.inference_mode(),
            torch.autocast("cuda", self._precision) if self.on_gpu else nullcontext(),
        ):
            pixels = staged.to(self.device, non_blocking=True)
            rows = pixels.flatten(2).float().sub_(self._mean).div_(self._std)
            output = self._module(rows.view(pixels.shape).permute(0, 3, 1, 2))
            if self.network.pooling == "class_and_mean":
                patches = output[:, self._module.num_prefix_tokens :]
                output = torch.cat([output[:, 0], patches.mean(dim=1)], dim=1)
            embeddings = output.half().to("cpu", non_blocking=True)
        if not self.on_gpu:
            return embeddings.numpy
        copied = torch.cuda.Event(blocking=True)
        copied.record(torch.cuda.current_stream(self.device))

        def wait() -> np.ndarray:
            copied.synchronize()
            return embeddings.numpy().copy()  # The caller may keep it, and pinned memory is scarce.

        return wait


def gpu_precision(network: Network) -> torch.dtype:
    """Cards from before Ampere have only float16."""
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if network.gpu_precision == "bfloat16" and native else torch.float16


def embed_slide(
    loaded: LoadedEncoder, path: Path, xy: np.ndarray, size: int
) -> Iterator[np.ndarray]:
    """float16 (B, width) batches for the tiles at `xy` (N, 2) of level-0 edge `size`, in order.

    Raises SlideError if the slide is damaged or a value is not finite.
    """
    threads = min(_GPU_READERS, os.cpu_count() or 1) if loaded.on_gpu else 1
    network = loaded.network
    tiles = read_tiles(
        path, xy, size, network.resize_px, loaded.batch_size, network.interpolation, threads
    )
    done = 0
    with closing(_pipelined(loaded, tiles)) as batches:  # Or an error would leave its thread.
        for embeddings in batches:
            finite = np.isfinite(embeddings).all(axis=1)
            if not finite.all():
                x, y = xy[done + finite.argmin()]
                raise SlideError(
                    f"{path}: the embedding of the tile at ({x}, {y}) is NaN, or beyond the 65,504 "
                    "that float16 can store. Check the encoder's weights, or choose another one."
                )
            done += len(embeddings)
            yield embeddings


def _pipelined(loaded: LoadedEncoder, tiles: Iterator[np.ndarray]) -> Generator[np.ndarray]:
    """While one batch is computed, the next waits on the device and a third is being read."""
    batches = map(loaded.stage, tiles)
    with ThreadPoolExecutor(1, "read-tiles") as reader:
        reading = reader.submit(next, batches, None)
        running = None
        while (staged := reading.result()) is not None:
            reading = reader.submit(next, batches, None)
            earlier, running = running, loaded.start(staged)
            if earlier:
                yield earlier()
        if running:
            yield running()
