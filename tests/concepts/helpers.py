import numpy as np

from clear_hpv_assets.concepts.discovery import discover
from clear_hpv_assets.concepts.states import TileStates


def states(h, attention=None, margin=None, x=None):
    h = np.asarray(h, np.float32)
    attention = np.ones(len(h)) if attention is None else np.asarray(attention, float)
    attention = (attention / attention.mean()).astype(np.float32)
    margin = h[:, 0] if margin is None else np.asarray(margin, np.float32)
    return TileStates(h if x is None else x, h, attention, np.log(attention + 1e-30), margin)


def planted(sizes, n_tissues=4, width=48, seed=0, spread=1.0):
    """Slides of Gaussian tissues, and each slide's true tissue by tile."""
    rng = np.random.default_rng(seed)
    centres = 3 * rng.normal(size=(n_tissues, width))
    tissues = [rng.integers(n_tissues, size=size) for size in sizes]
    slides = [
        states(centres[t] + spread * rng.normal(size=(len(t), width)), rng.lognormal(size=len(t)))
        for t in tissues
    ]
    return slides, tissues


def fit(slides, method, k, scratch, seed=0):
    return discover(iter(slides), [len(s) for s in slides], [method], k, seed, scratch)[method]
