"""Rectangles of a slide, in level-0 pixels."""

from dataclasses import dataclass

import numpy as np

from clear_hpv_assets.slides.opening import SlideInfo


@dataclass(frozen=True)
class Frame:
    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of_slide(cls, info: SlideInfo) -> "Frame":
        """The scanned area, which the overview shows and QuPath measures from."""
        return cls(*info.bounds)

    @classmethod
    def around(cls, xy: np.ndarray, size: int) -> "Frame":
        """The smallest rectangle that holds these tiles."""
        return cls(*xy.min(axis=0).tolist(), *(np.ptp(xy, axis=0) + size).tolist())

    def square_inside(self, centre_x: int, centre_y: int, edge: int) -> "Frame":
        """A square about a point, moved and cut as far as it takes to stay in this frame."""
        width, height = min(edge, self.width), min(edge, self.height)
        x = min(max(centre_x - width // 2, self.x), self.x + self.width - width)
        y = min(max(centre_y - height // 2, self.y), self.y + self.height - height)
        return Frame(x, y, width, height)
