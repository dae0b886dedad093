import h5py
import numpy as np
import torch


def write_h5(path, datasets, attrs=None):
    """`attrs` maps a dataset's name, or "/" for the root, to its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
        for name, values in (attrs or {}).items():
            file[name].attrs.update(values)
    return path


def write_pt(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(torch.from_numpy(content) if isinstance(content, np.ndarray) else content, path)
    return path


def grid(rows, columns, step, origin=(0, 0)):
    return np.array([(x, y) for x in range(columns) for y in range(rows)]) * step + origin


def values(n_tiles, width=6):
    return np.random.default_rng(n_tiles).standard_normal((n_tiles, width), np.float32)


def cosines(a, b):
    return torch.cosine_similarity(torch.as_tensor(a).float(), torch.as_tensor(b).float()).numpy()
