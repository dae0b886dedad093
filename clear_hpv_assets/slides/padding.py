"""The true scale of levels that are padded to whole tiles. Their sizes alone understate it."""

import itertools
from collections.abc import Sequence
from decimal import Decimal

Size = tuple[int, int]

_ROUNDING_PX = 1.5
_MOST_PADDING_PX = 4096


def downsample_by_size(full: Size, size: Size) -> float:
    """As OpenSlide has it."""
    return (full[0] / size[0] + full[1] / size[1]) / 2


def padded_downsamples(
    sizes: Sequence[Size], tiles: Sequence[Size], spacings: dict[Size, float]
) -> dict[int, float]:
    """By level, for the padded ones. `spacings` has the pixel sizes that levels state."""
    full, found, downsample = sizes[0], {}, 1.0
    for level, (finer, size) in enumerate(itertools.pairwise(sizes), 1):
        stated = spacings[size] / spacings[full] if {size, full} <= spacings.keys() else 0
        if stated > downsample and _is_reduced(full, size, stated):
            downsample = stated
            continue
        step = _step(finer, size, tiles[level])
        if stated:  # Spacings are written with few digits.
            whole = round(downsample_by_size(full, size))
            by_size = whole if _is_reduced(full, size, whole) else downsample * (step or 0)
            if _is_within_rounding(by_size, spacings, full, size):
                stated = by_size
            elif abs(stated - round(stated)) < stated / 100:
                stated = round(stated)
        if stated > downsample and _is_reduced(full, size, stated, (_MOST_PADDING_PX,) * 2):
            downsample = stated
        elif step:
            downsample *= step
        else:
            downsample = downsample_by_size(full, size)
            continue
        if not _is_reduced(full, size, downsample):
            found[level] = float(downsample)
    return found


def may_be_level(full: Size, size: Size, tile: Size) -> bool:
    """Whether it has the shape of a reduced copy, perhaps padded to whole tiles."""
    factor = downsample_by_size(full, size)
    if factor > 1.25 and _is_reduced(full, size, factor):
        return True
    return _fills(size, tile) and any(_is_reduced(full, size, 2**n, tile) for n in range(1, 12))


def _is_within_rounding(factor: float, spacings: dict[Size, float], full: Size, size: Size) -> bool:
    """Whether two spacings that are `factor` apart could be rounded to those stated."""
    last_digit = min(int(Decimal(str(each)).as_tuple().exponent) for each in spacings.values())
    return abs(spacings[size] - factor * spacings[full]) <= (1 + factor) * 10.0**last_digit / 2


def _step(finer: Size, size: Size, tile: Size) -> int | None:
    """The whole factor between two levels, judged by their sizes."""
    exact = (step for step in (2, 3, 4, 8) if _is_reduced(finer, size, step))
    padded = (s for s in (2, 4, 8) if _fills(size, tile) and _is_reduced(finer, size, s, tile))
    return next(itertools.chain(exact, padded), None)


def _fills(size: Size, tile: Size) -> bool:
    return size[0] % tile[0] == size[1] % tile[1] == 0


def _is_reduced(full: Size, size: Size, factor: float, padding: Sequence[int] = (0, 0)) -> bool:
    return all(
        -_ROUNDING_PX < part - whole / factor < max(most, _ROUNDING_PX)
        for whole, part, most in zip(full, size, padding, strict=True)
    )
