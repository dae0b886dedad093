"""A slide's concepts and regions of interest as GeoJSON for QuPath 0.4 and later.

QuPath counts full-resolution pixels from the top left of the image as it shows it. For a slide
that states bounds, as Mirax and Leica files do, that is the corner of the bounds.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from clear_hpv_assets.report.colours import concept_rgb
from clear_hpv_assets.report.frames import Frame
from clear_hpv_assets.report.regions import Region
from clear_hpv_assets.report.slide_view import Share

_REGION_CLASS = {"name": "Region of interest", "color": [0, 0, 0]}
# In tile edges. Positions converted from microns leave gaps and overlaps of a pixel or two.
_SAME_EDGE = 0.01


def feature_collection(
    xy: np.ndarray,
    size: int,
    bounds: Frame | None,
    concepts: np.ndarray,
    shares: Sequence[Share],
    regions: Sequence[Region],
) -> str:
    """One annotation for each concept, its tiles merged, and one for each region of interest."""
    outlines = _Outlines(xy - (bounds.x, bounds.y) if bounds else xy, size)
    features = []
    for share in shares:
        concept, tiles = share.concept, np.flatnonzero(concepts == share.concept.id)
        if len(tiles):
            colour = concept_rgb(concept.id)
            named = {"name": concept.name or concept.title, "color": colour}
            measured = {
                "Concept": concept.id,
                "Tiles": len(tiles),
                "Share of tiles": share.of_tiles,
                "Share of attention": share.of_attention,
                "Contribution": share.contribution,
            }
            features.append(_feature(outlines.merge(tiles), concept.title, named, measured))
    titles = {share.concept.id: share.concept.title for share in shares}
    for region in regions:
        measured = {"Tiles": len(region.tiles), "Share of attention": region.attention_share}
        measured |= {f"Share of {titles[c]}": part for c, part in region.fractions.items()}
        outline = outlines.merge(region.tiles)
        features.append(_feature(outline, f"Region {region.name}", _REGION_CLASS, measured))
    return '{"type":"FeatureCollection","features":[\n' + ",\n".join(features) + "\n]}\n"


def _feature(
    outline: shapely.Geometry, name: str, kind: dict[str, Any], measured: dict[str, Any]
) -> str:
    properties = {
        "objectType": "annotation",
        "name": name,
        # QuPath keeps the colour of a class that it already knows, so the object has its own.
        "color": kind["color"],
        "classification": kind,
        "isLocked": True,
        "measurements": {key: value for key, value in measured.items() if value is not None},
    }
    # GEOS writes a large outline many times faster than `json` would.
    geometry = shapely.to_geojson(outline)
    return f'{{"type":"Feature","geometry":{geometry},"properties":{json.dumps(properties)}}}'


class _Outlines:
    """Merges tiles into polygons."""

    def __init__(self, xy: np.ndarray, size: int) -> None:
        (left, right), aligned_x = _snap(xy[:, 0], size)
        (top, bottom), aligned_y = _snap(xy[:, 1], size)
        self._boxes = shapely.box(left, top, right, bottom)
        distinct = len(np.unique(left * (np.ptp(top) + 1) + top)) == len(xy)
        self._on_grid = aligned_x and aligned_y and distinct

    def merge(self, tiles: np.ndarray) -> shapely.Geometry:
        # Tiles of one grid meet only in whole edges, which makes their union five times as fast.
        union = shapely.coverage_union_all if self._on_grid else shapely.disjoint_subset_union_all
        return shapely.orient_polygons(union(self._boxes[tiles]))


def _snap(starts: np.ndarray, size: int) -> tuple[np.ndarray, bool]:
    """The tiles' two edges along one axis, (2, N), and whether they lie on one grid.

    Where they nearly do, edges that nearly meet are made to.
    """
    edges = np.stack([starts, starts + size]).astype(np.int64)
    values, place = np.unique(edges, return_inverse=True)
    is_line = np.r_[True, np.diff(values) > max(1, _SAME_EDGE * size)]
    line = (np.cumsum(is_line) - 1)[place]
    snapped = values[is_line][line]
    aligned = (line[1] - line[0] == 1).all() and (edges - snapped).max() <= 2 + _SAME_EDGE * size
    return (snapped, True) if aligned else (edges, False)
