"""Reads what a JPEG says about itself, without decoding it."""

import io
import struct
from typing import NamedTuple

from PIL import ExifTags, Image, JpegImagePlugin

from catalog.limits import PIXELS

Encoded = bytes | memoryview

_START, _END = b"\xff\xd8\xff", b"\xff\xd9"
_METADATA = 0xE1  # EXIF or XMP.
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_SCAN = 0xDA
#: The others have no length, so libjpeg would read on where we skip, and might find another size.
_WITH_LENGTH = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xFF)])
_SEGMENT = struct.Struct(">BBH")
_FRAME = struct.Struct(">BHHB")


class JpegHeader(NamedTuple):
    """Height and width are as stored, before `orientation` (EXIF's 1 to 8) is applied."""

    height: int
    width: int
    orientation: int
    is_whole: bool  #: Whether the file ends with JPEG's end marker.
    height_at: int | None  #: Where the height is written, if rows are stored from the top down.
    turning: tuple[slice, ...]  #: The segments that may hold an orientation.

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def read_header(data: Encoded) -> JpegHeader | None:
    """The header of an ordinary 8-bit grey or colour JPEG. None for anything else.

    That includes one above the limit on pixels, so that every path leaves it to `decode`.
    Pillow would take ten times as long, and hold the GIL meanwhile.
    """
    try:
        return _read(data) if data[:3] == _START else None
    except (struct.error, IndexError, SyntaxError, OSError, ValueError):
        return None


def _read(data: Encoded) -> JpegHeader | None:
    position, frame_at, turning = 2, None, []
    while True:
        lead, marker, length = _SEGMENT.unpack_from(data, position)
        segment = slice(position, position + 2 + length)
        if lead != 0xFF or marker not in _WITH_LENGTH:
            return None
        if marker == _SCAN:
            break
        if marker in (*_SEQUENTIAL, _PROGRESSIVE):
            frame_at = position
        elif marker == _METADATA and _mentions_orientation(bytes(data[segment])):
            turning.append(segment)
        position = segment.stop
    if frame_at is None:
        return None
    bits, height, width, channels = _FRAME.unpack_from(data, frame_at + 4)
    if bits != 8 or channels not in (1, 3) or not 0 < height * width <= PIXELS.value:
        return None
    orientation = 1
    if turning:
        orientation = orientation_of(
            JpegImagePlugin.JpegImageFile(io.BytesIO(data[: segment.stop]))
        )
    has_one_scan = data[frame_at + 1] != _PROGRESSIVE and data[position + 4] == channels
    height_at = frame_at + 5 if has_one_scan else None
    return JpegHeader(height, width, orientation, data[-2:] == _END, height_at, tuple(turning))


def orientation_of(image: Image.Image) -> int:
    """Damaged metadata counts as none, since the pixels may well be sound."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return 1
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1


def turns(orientation: int) -> tuple[bool, bool, bool]:
    """What sets an image upright: swap its axes, then reverse its rows, then its columns."""
    return orientation > 4, orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)


def _mentions_orientation(segment: bytes) -> bool:
    """Whether the segment holds EXIF's tag 0x0112, in either byte order, or XMP's name for it."""
    return b"\x01\x12" in segment or b"\x12\x01" in segment or b"tiff:Orientation" in segment
