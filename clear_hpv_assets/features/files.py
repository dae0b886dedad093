"""Read the feature files of CLAM, TRIDENT and STAMP, with positions in level-0 pixels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from clear_hpv_assets.errors import SlideError, listing
from clear_hpv_assets.features.finding import clam_patches, clam_tensor, stamp_info
from clear_hpv_assets.slides.settings import MAX_TILES
from clear_hpv_assets.sources import Source

MAX_VALUES = 2_000_000_000

_AGAIN = "Extract this slide's features again."
_NEEDS_SLIDE = (
    "STAMP's tiles are placed by their slide's resolution. Set `slides`, and `tiles.assume_mpp` "
    "for scans that state none."
)
_OLDER_STAMP_PX = 224
_MPP_AT_1X = 10.0
"""By convention 20x is 0.5 microns per pixel."""


@dataclass(frozen=True)
class FeatureBag:
    features: np.ndarray
    """float16 or float32 (N, D), all finite."""
    xy: np.ndarray | None = None
    """int32 (N, 2): each tile's top-left corner in level-0 pixels."""
    size: int | None = None
    """A tile's edge in level-0 pixels."""
    extractor: str | None = None
    """The encoder, as the file names it."""
    tile_um: float | None = None
    """A tile's edge in microns."""
    cells: np.ndarray | None = None
    """(N, 2) each tile's place on the grid of an older STAMP file."""
    unplaced: str | None = None
    """Why the positions that the file holds cannot be used, and the remedy."""
    n_augmented: int = 0
    """Rows that were left out, being altered copies of other tiles."""


def read_feature_file(source: Source, slide_mpp: float | None) -> FeatureBag:
    """The whole file. STAMP's positions are in microns, so they need the slide's `slide_mpp`."""
    path = _usable(source)
    if _is_tensor(path):
        return FeatureBag(_finite(path, _map_tensor(path)))
    with _opened(path) as file:
        dataset = _features(path, file)
        features = _finite(path, dataset[()].reshape(dataset.shape[-2:]))
        if "feats" in file:
            return _stamp_bag(path, file, features, slide_mpp)
        return _pixel_bag(path, file, features, slide_mpp)


def feature_shape(source: Source) -> tuple[int, int]:
    """(tiles, values per tile), without reading the values."""
    path = _usable(source)
    if _is_tensor(path):
        n_tiles, width = _map_tensor(path).shape
    else:
        with _opened(path) as file:
            n_tiles, width = _features(path, file).shape[-2:]
    return n_tiles, width


def _usable(source: Source) -> Path:
    if source.problem:
        raise SlideError(source.problem)
    return source.path


def _is_tensor(path: Path) -> bool:
    return path.suffix.lower() == ".pt"


def _map_tensor(path: Path) -> np.ndarray:
    import torch  # Seconds that .h5 files need not wait for.

    from clear_hpv_assets.features.torch_files import load_tensors

    if (tensor := load_tensors(path)) is None:
        raise SlideError(
            f"{path} is unreadable, or holds pickled objects, which are never loaded. Save the "
            "features again as one plain tensor."
        )
    if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
        found = getattr(tensor, "dtype", type(tensor).__name__)
        raise SlideError(
            f"{path} holds {found}. Save the features as one float tensor of tiles x values."
        )
    _check_shape(path, tuple(tensor.shape))
    tensor = tensor.reshape(tensor.shape[-2:])
    return (tensor if tensor.dtype == torch.float16 else tensor.float()).detach().numpy()


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking="best-effort") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise SlideError(f"{path} cannot be read as HDF5 ({error}). {_AGAIN}") from error


def _features(path: Path, file: h5py.File) -> h5py.Dataset:
    dataset = file.get("feats", file.get("features"))
    if not isinstance(dataset, h5py.Dataset):
        raise SlideError(
            f"{path} has no `features` or `feats` (it holds {listing(file) or 'nothing'}). "
            "Set `features` to the folder of extracted features."
        )
    if (kind := _text(file, "feat_type") or "tile") != "tile":
        raise SlideError(f"{path} holds {kind}-level features. Concepts need those of each tile.")
    _check_shape(path, dataset.shape)
    if dataset.dtype.kind != "f":
        raise SlideError(f"{path} holds {dataset.dtype} values, not floating-point ones. {_AGAIN}")
    twin = clam_tensor(path)
    if twin and (finished := _map_tensor(twin).shape) != dataset.shape[-2:]:
        raise SlideError(
            f"{path} has shape {dataset.shape} but {twin} has {finished}: CLAM was interrupted "
            f"while it replaced them. {_AGAIN}"
        )
    return dataset


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise SlideError(f"{path} holds no tiles. Check that the tool found tissue on this slide.")
    if shape[:-2] == (1,):  # A batch of one slide, as in the public UNI2-h features.
        shape = shape[1:]
    if len(shape) != 2:
        raise SlideError(
            f"{path} holds features of shape {shape}. Concepts need one row for each tile: "
            "tiles x values."
        )
    if shape[0] > MAX_TILES or shape[0] * shape[1] > MAX_VALUES:
        raise SlideError(
            f"{path} is too large to hold in memory: {shape[0]:,} tiles of {shape[1]:,} values, "
            f"where the limits are {MAX_TILES:,} tiles and {MAX_VALUES:,} values in all. Extract "
            "it with larger tiles."
        )


def _finite(path: Path, features: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(features, "f2" if features.itemsize == 2 else "f4")
    if features.itemsize == 2:  # By the exponent's bits: NumPy tests float16 five times slower.
        bad = np.flatnonzero((features.view("u2") & 0x7C00).max(axis=1) == 0x7C00)
    else:
        bad = np.flatnonzero(~np.isfinite(features).all(axis=1))
    if len(bad):
        raise SlideError(
            f"{path} has NaN or infinite values in {len(bad)} of its {len(features)} tiles "
            f"(rows {listing(bad, 5)}). {_AGAIN}"
        )
    return features


def _stamp_bag(
    path: Path, file: h5py.File, features: np.ndarray, slide_mpp: float | None
) -> FeatureBag:
    extractor = _text(file, "extractor")
    in_microns = _text(file, "unit") == "um"
    tile_um = _number(path, file, "tile_size_um")
    if tile_um is None and in_microns:
        tile_um = _number(path, file, "tile_size")  # Its name before STAMP 2.1.
    if tile_um is None:
        return _older_stamp_bag(path, file, features)
    if slide_mpp is None:
        return FeatureBag(features, extractor=extractor, tile_um=tile_um, unplaced=_NEEDS_SLIDE)
    xy = _positions(path, file.get("coords"), len(features), units_per_px=slide_mpp)
    return FeatureBag(features, xy, round(tile_um / slide_mpp), extractor, tile_um)


def _older_stamp_bag(path: Path, file: h5py.File, features: np.ndarray) -> FeatureBag:
    """Without positions, which `place_on_tissue` finds from its `cells`."""
    is_original = np.logical_not(file.get("augmented", np.zeros(len(features)))[()])
    if is_original.shape != (len(features),) or not is_original.any():
        raise SlideError(f"{path} has an `augmented` that does not match its tiles. {_AGAIN}")
    tile_um, step = _older_stamp_size(path)
    cells = unplaced = None
    if (steps := _positions(path, file.get("coords"), len(features))) is not None:
        if (steps % step).any():
            unplaced = "`coords` has no stated unit. For maps, extract the features again."
        else:
            cells, unplaced = steps[is_original] // step, _NEEDS_SLIDE
    return FeatureBag(
        features[is_original],
        extractor=_text(file, "extractor"),
        tile_um=tile_um,
        cells=cells,
        unplaced=unplaced,
        n_augmented=int((~is_original).sum()),
    )


def _older_stamp_size(path: Path) -> tuple[float | None, int]:
    """A tile's edge in microns, if that is stated, and in the unit of `coords`."""
    if (info := stamp_info(path)) is None:
        return None, _OLDER_STAMP_PX
    try:
        stated = json.loads(info.read_bytes())
        step = int(stated.get("patch_size", _OLDER_STAMP_PX))
        microns = float(stated["microns"]) if "microns" in stated else None
        if step > 0 and (microns is None or 0 < microns < np.inf):
            return microns, step
    except (ValueError, TypeError, AttributeError, OverflowError):
        pass
    raise SlideError(f'{info} gives no tile size as in {{"microns": 256}}. Mend or remove it.')


def _pixel_bag(
    path: Path, file: h5py.File, features: np.ndarray, slide_mpp: float | None
) -> FeatureBag:
    """CLAM's or TRIDENT's."""
    extractor = _text(file["features"], "encoder")
    # The public UNI2-h features have both, and any attributes are on the second.
    coords = [file[name] for name in ("coords", "coords_patching") if name in file]
    xy = _positions(path, coords[0], len(features)) if coords else None
    if xy is None:
        return FeatureBag(features, extractor=extractor)

    def stated(name: str) -> float | None:
        return _number(path, coords[0], name) or _number(path, coords[-1], name)

    size = stated("patch_size_level0") or _clam_size(path, xy) or _stride(xy)
    if slide_mpp is None and (power := stated("level0_magnification")):
        slide_mpp = _MPP_AT_1X / power
    tile_um = size * slide_mpp if size and slide_mpp else None
    return FeatureBag(features, xy, round(size) if size else None, extractor, tile_um)


def _positions(
    path: Path, coords: h5py.HLObject | None, n_tiles: int, units_per_px: float = 1.0
) -> np.ndarray | None:
    if not isinstance(coords, h5py.Dataset):
        return None
    if coords.shape not in ((n_tiles, 2), (1, n_tiles, 2)):
        raise SlideError(
            f"{path} has {n_tiles} tiles but `coords` of shape {coords.shape}. {_AGAIN}"
        )
    if coords.dtype.kind in "iuf":
        xy = np.rint(coords[()].reshape(n_tiles, 2).astype(np.float64) / units_per_px)
        if (abs(xy) <= np.iinfo(np.int32).max).all():
            return xy.astype(np.int32)
    raise SlideError(f"{path} has `coords` that are no positions on a slide. {_AGAIN}")


def _clam_size(path: Path, xy: np.ndarray) -> float | None:
    """The level-0 edge that CLAM planned, if that plan is the one these tiles came from."""
    patches = clam_patches(path)
    if patches is None:
        return None
    with _opened(patches) as file:
        planned = file["coords"]
        if not np.array_equal(planned[: len(xy)], xy):
            return None
        if len(planned) > len(xy):
            raise SlideError(
                f"{path} holds only the first {len(xy)} of the {len(planned)} tiles in {patches}: "
                f"CLAM was interrupted. {_AGAIN}"
            )
        size = _number(patches, planned, "patch_size")
        at_level_0 = planned.attrs.get("patch_level") == 0
        downsample = 1.0 if at_level_0 else _number(patches, planned, "downsample")
        return size * downsample if size and downsample else None


def _stride(xy: np.ndarray) -> int | None:
    """The commonest step between neighbours in a row or a column.

    The smallest step would not do: CLAM gives each piece of tissue a grid of its own.
    """
    steps = []
    for line, place in (xy.T, xy.T[::-1]):
        order = np.lexsort((place, line))
        gaps = np.diff(place[order])
        steps.append(gaps[(np.diff(line[order]) == 0) & (gaps > 0)])
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return int(values[counts.argmax()]) if len(values) else None


def _text(node: h5py.HLObject, name: str) -> str | None:
    value = node.attrs.get(name)
    return None if value is None else np.asarray(value).astype(str).item()


def _number(path: Path, node: h5py.HLObject, name: str) -> float | None:
    """An attribute that must be positive; of a pair for x and y, the first."""
    if name not in node.attrs:
        return None
    values = np.ravel(node.attrs[name])
    if not (values.size and values.dtype.kind in "iuf" and 0 < values[0] < np.inf):
        raise SlideError(f"{path} gives `{name}` as {node.attrs[name]}. {_AGAIN}")
    return float(values[0])
