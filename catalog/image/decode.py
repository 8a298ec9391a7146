"""Decodes any image into upright 8-bit RGB, on the CPU."""

import io
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from catalog.errors import CatalogError
from catalog.image.header import Encoded, JpegHeader, orientation_of, read_header, turns
from catalog.limits import PIXELS

#: `[H, W, 3]`
Pixels = NDArray[np.uint8]

# Not all that Pillow knows: it hands some formats, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")

# Pillow has a limit of its own: one number for the whole process, which is the user's to set.
# All its plug-ins ask this one function before they allocate, so there ours stands in for it,
# only while the asking thread is inside `decode`.
_pillows_check: Any = vars(Image).get("_decompression_bomb_check")
_is_decoding = ContextVar("is_decoding", default=False)


def _check_size(size: tuple[int, int], *arguments: Any, **options: Any) -> None:
    if _is_decoding.get():
        _require_size(*size)
    else:
        _pillows_check(size, *arguments, **options)


vars(Image)["_decompression_bomb_check"] = _check_size


def decode(data: Encoded) -> Pixels:
    """Raises ValueError with the reason. Alpha is dropped; an animation gives its first frame."""
    header = read_header(data)
    if header is not None:
        with suppress(ValueError):  # Pillow tells harmless quirks, which it forgives, from damage.
            return decode_jpeg(data, header)
    return _decode_any(data)


def decode_jpeg(
    data: Encoded | bytearray, header: JpegHeader, factor: int = 1, *, strict: bool = True
) -> Pixels:
    """Decode with libjpeg-turbo, at 1/`factor` of the size."""
    height, width = -(-header.height // factor), -(-header.width // factor)
    wanted = {"min_height": height, "min_width": width} if factor > 1 else {}
    pixels = simplejpeg.decode_jpeg(data, strict=strict, **wanted)
    if pixels.shape != (height, width, 3):
        raise ValueError("its size differs from its header's")
    return np.ascontiguousarray(_upright(pixels, header.orientation))


def _require_size(width: int, height: int) -> None:
    if width * height > PIXELS.value:
        raise Image.DecompressionBombError(PIXELS.refusal(f"at {width} x {height}, it has"))


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    swap, reverse_rows, reverse_columns = turns(orientation)
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return pixels[:: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1]


def _decode_any(data: Encoded) -> Pixels:
    before = _is_decoding.set(True)
    try:
        with Image.open(io.BytesIO(data), formats=_readable_formats()) as image:
            _require_size(*image.size)  # Pillow does not promise to go on asking.
            image.load()  # First: it turns a TIFF by itself, and then clears the orientation.
            return np.array(_upright(_rgb(image), orientation_of(image)), order="C")
    except UnidentifiedImageError:
        raise ValueError("it is not an image" if len(data) else "it is empty") from None
    except (MemoryError, CatalogError):
        raise
    except Exception as error:  # Pillow's plug-ins raise all kinds on damaged files.
        raise ValueError(str(error).rstrip(".") or repr(error)) from error
    finally:
        _is_decoding.reset(before)


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white.
        grey = (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)
        return grey[..., None].repeat(3, axis=2)
    image.info.pop("transparency", None)
    return np.asarray(image.convert("RGB"))


@cache
def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
