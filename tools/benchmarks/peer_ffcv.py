"""FFCV as a contestant: its compiled pipeline, on the JPEGs that everyone else reads.

It resizes with OpenCV's area filter, and works on the CPU whatever the device.
"""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, decoders, rgb_image
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from PIL import Image

from benchmarks.baseline import SIZE, OnDevice, crops, finish, normalizes
from benchmarks.data import read_pairs
from benchmarks.jobs import Restartable, Setting
from benchmarks.peers import LONG_EPOCH
from catalog.commands.bench.meter import Batches
from catalog.image.normalize import IMAGENET


class _StoredJpeg(RGBImageField):
    """Stores a JPEG as it is. FFCV would encode it anew, into a file that is less work."""

    def encode(self, destination: Any, image: bytes, malloc: Any) -> None:
        destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
        destination["width"], destination["height"] = Image.open(io.BytesIO(image)).size
        destination["data_ptr"], storage = malloc(len(image))
        storage[:] = np.frombuffer(image, np.uint8)


class _StretchDecoder(rgb_image.ResizedCropRGBImageDecoder):
    """Its own decoders all crop, so this one takes the whole image as the crop."""

    scale = ratio = 1.0

    @property
    def get_crop_generator(self) -> Any:
        return lambda height, width, scale, ratio: (0, 0, height, width)


def build(setting: Setting) -> Batches:
    pairs, path = read_pairs(setting.folder), str(setting.new_folder() / "data.beton")
    writer = DatasetWriter(path, {"image": _StoredJpeg(), "row": IntField()}, num_workers=1)
    writer.from_indexed_dataset([(image, row) for row, (image, _) in enumerate(pairs)])
    loader = Loader(
        path,
        batch_size=setting.batch_size,
        num_workers=setting.cores,
        os_cache=True,
        order=OrderOption.RANDOM,
        indices=np.arange(LONG_EPOCH, dtype=np.uint64) % len(pairs),
        pipelines={"image": _image_pipeline(setting), "row": [decoders.IntDecoder()]},
        custom_fields={"image": RGBImageField},
    )

    def batches() -> Iterator[dict[str, Any]]:
        with closing(iter(loader)) as epoch:
            for images, rows in epoch:
                yield finish(images, [pairs[row][1] for row in rows[:, 0]])

    return OnDevice(Restartable(batches), setting.device)


def _image_pipeline(setting: Setting) -> list[Any]:
    steps = [_StretchDecoder((SIZE, SIZE))]
    if crops(setting):
        steps = [decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE))]
        steps += [transforms.RandomHorizontalFlip()]
    if normalizes(setting):
        mean, std = 255 * np.array(IMAGENET)
        steps += [transforms.NormalizeImage(mean, std, np.float32)]
    return [*steps, transforms.ToTensor(), transforms.ToTorchImage()]
