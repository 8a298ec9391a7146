"""Classification data in the layouts in which it is published."""

import pickle

import numpy as np

from tests.support.data import photo


def write_pickle(path, content, protocol=2):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content, protocol))
    return path


def random_pixels(count, side, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 3 * side * side), np.uint8)


def write_images(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(seed, (12, 9)).save(folder / name, "PNG")
    return folder


def stored_pixels(records):
    """`[N, H, W, 3]`."""
    selection = records.select(np.arange(len(records)))
    images = [image for _, image in selection.images()]
    selection.raise_if_rejected()
    return np.stack(images)
