"""Chooses between decoding on the CPU and on the GPU."""

import logging
from functools import cache

import numpy as np
import simplejpeg
import torch

from catalog.errors import ConfigError, require_choice
from catalog.image.geometry import Stretch
from catalog.image.pipeline import RecipePipeline
from catalog.image.target import Target
from catalog.mappers.base import Mapper
from catalog.mappers.image import ImageMapper

_log = logging.getLogger("catalog")

#: `auto` stays on the CPU until `make test-gpu` has passed on real hardware.
_AUTO_TAKES_GPU = False


def choose_target(decode: str, device: torch.device, mapper: Mapper, processes: bool) -> Target:
    decode = require_choice("decode", decode, ("auto", "cpu", "gpu"))
    if decode == "cpu" or (decode == "auto" and device.type != "cuda"):
        return Target(device)
    if decode == "auto" and not _AUTO_TAKES_GPU:
        _announce('decode="gpu", since that path has not yet been tested on a GPU')
        return Target(device)
    obstacles = "; and ".join(_device_obstacles(device) + _job_obstacles(mapper, processes))
    if decode == "auto":
        _announce(obstacles)
    elif obstacles:
        raise ConfigError(f'decode="gpu" needs {obstacles}.')
    return Target(device, decodes=not obstacles)


def recipe_pipeline(mapper: Mapper) -> RecipePipeline | None:
    """The pipeline that gets whole batches of images, if the mapper has one."""
    pipeline = mapper.images if isinstance(mapper, ImageMapper) and mapper.maps_batches else None
    return pipeline if isinstance(pipeline, RecipePipeline) else None


@cache
def _announce(obstacles: str) -> None:
    if obstacles:
        _log.warning("catalog: decoding on the CPU. Decoding on the GPU needs %s.", obstacles)
    else:
        _log.info("catalog: decoding on the GPU.")


def _job_obstacles(mapper: Mapper, processes: bool) -> list[str]:
    obstacles = ['worker_type="thread"'] if processes else []
    if not (pipeline := recipe_pipeline(mapper)):
        obstacles.append("a built-in image mapper with a recipe, not a transform or your own code")
    elif pipeline.recipe.interpolation not in ("bilinear", "bicubic"):
        obstacles.append("bilinear or bicubic interpolation")
    return obstacles


def _device_obstacles(device: torch.device) -> list[str]:
    if device.type != "cuda":
        return [f'device="cuda", not "{device}"']
    return list(filter(None, [_library_obstacle(device)]))


def _library_obstacle(device: torch.device) -> str | None:
    """Tries decoder and kernel, or a missing nvJPEG would look like a dataset of refused files."""
    try:
        from torchcodec.decoders import decode_jpeg

        from catalog.image.gpu.resize import Placement, resize_into

        file = simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8))
        with torch.cuda.device(device):
            batch = torch.empty((1, 3, 8, 8), dtype=torch.uint8, device=device)
            placement = Placement(0, 1, Stretch((8, 8)).window([], 16, 16), False)
            resize_into(batch, [*decode_jpeg([file], device=device)], [placement], "bilinear", None)
            torch.cuda.synchronize()
    except Exception as error:  # Triton's compiler raises many kinds.
        return (
            'Triton, a C compiler, and TorchCodec with nvJPEG on torch 2.11+: pip install ".[gpu]" '
            f"({error!r:.200})"
        )
    return None
