"""One colour for each concept, on every page, map and chart and in QuPath."""

import numpy as np
from PIL import ImageColor

# Chosen to lie far apart in CIELAB under normal vision, protanopia, deuteranopia and tritanopia
# alike (simulated as by Machado et al. 2009). Each run from the start is a good palette too.
_CONCEPTS = (
    *("#3c5a96", "#d2871e", "#00b469", "#a57896", "#87a5e1", "#a53c00", "#ffd23c", "#4b1e96"),
    *("#691e3c", "#b4f0b4", "#9669f0", "#5a3c1e", "#69f078", "#f04b4b", "#965a5a", "#5a4b69"),
    *("#00872d", "#f0c3ff", "#a596ff", "#e196a5", "#5a0f69", "#b44bc3", "#f05ac3", "#96c34b"),
    *("#786996", "#e1a5d2", "#78d278", "#789678", "#c3b400", "#4b2d5a"),
)
ATTENTION_RAMP = ("#0b1d3a", "#2c4a7c", "#7c7b78", "#d9b64a", "#fff3a6")
# Classes are dark and light, which leaves the hues to the concepts.
POSITIVE, NEGATIVE = "#27364b", "#aeb7c4"

Rgb = tuple[int, ...]


def concept_rgb(concept: int) -> Rgb:
    """Past the palette's end its colours return darker, so that no two concepts share one."""
    lap, place = divmod(concept, len(_CONCEPTS))
    return tuple(round(channel * 0.8**lap) for channel in ImageColor.getrgb(_CONCEPTS[place]))


def concept_colour(concept: int) -> str:
    return "#" + bytes(concept_rgb(concept)).hex()


def attention_colours(steps: int) -> np.ndarray:
    """(steps, 3) uint8, from the least attention to the most."""
    anchors = np.array([ImageColor.getrgb(colour) for colour in ATTENTION_RAMP])
    at, known = np.linspace(0, 1, steps), np.linspace(0, 1, len(anchors))
    return np.column_stack([np.interp(at, known, channel) for channel in anchors.T]).astype("u1")
