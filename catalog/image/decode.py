"""Decodes any image into upright 8-bit RGB, on the CPU."""

import io
from functools import cache

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from catalog.image.header import Encoded, JpegHeader, orientation_of, read_header

#: `[H, W, 3]`
Pixels = NDArray[np.uint8]

MOST_PIXELS = 180_000_000
# Not all that Pillow knows: it hands some formats, such as EPS, to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")


def decode(data: Encoded) -> Pixels:
    """Raises ValueError with the reason. Alpha is dropped; an animation gives its first frame."""
    header = read_header(data)
    if header is not None:
        require_size(header.height, header.width)
        try:
            return _decode_jpeg(data, header)
        except ValueError:
            pass  # Pillow tells harmless quirks, which it forgives, from real damage.
    return _decode_any(data)


def require_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, above the limit of {MOST_PIXELS:,}")


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """A view of `pixels`, turned and mirrored as an EXIF orientation asks."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels


def _decode_jpeg(data: Encoded, header: JpegHeader) -> Pixels:
    return np.ascontiguousarray(upright(simplejpeg.decode_jpeg(data), header.orientation))


def _decode_any(data: Encoded) -> Pixels:
    try:
        with Image.open(io.BytesIO(data), formats=_readable_formats()) as image:
            require_size(image.height, image.width)
            image.load()  # First: it turns a TIFF by itself, and then clears the orientation.
            return np.array(upright(_rgb(image), orientation_of(image)), order="C")
    except UnidentifiedImageError:
        raise ValueError("it is not an image" if len(data) else "it is empty") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise all kinds on damaged files.
        raise ValueError(str(error).rstrip(".") or repr(error)) from error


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
