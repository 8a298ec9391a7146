"""Reads what a JPEG says about itself, without decoding it."""

import io
import struct
from typing import NamedTuple

from PIL import ExifTags, Image, JpegImagePlugin

Encoded = bytes | memoryview

_START = b"\xff\xd8\xff"
_METADATA = 0xE1  # EXIF or XMP.
_HUFFMAN_FRAMES = {0xC0, 0xC1, 0xC2}  # Baseline, extended and progressive.
_SCAN = 0xDA
_SEGMENT = struct.Struct(">BBH")
_FRAME = struct.Struct(">BHHB")


class JpegHeader(NamedTuple):
    """Height and width are as stored, before `orientation` (EXIF's 1 to 8) is applied."""

    height: int
    width: int
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def read_header(data: Encoded) -> JpegHeader | None:
    """The header of an ordinary 8-bit grey or colour JPEG. None for anything else.

    Pillow would take ten times as long, and hold the GIL meanwhile.
    """
    if data[:3] != _START:
        return None
    position, frame, may_be_turned = 2, None, False
    try:
        while True:
            lead, marker, length = _SEGMENT.unpack_from(data, position)
            if lead != 0xFF or marker in (_SCAN, 0xFF):
                break
            if marker in _HUFFMAN_FRAMES:
                frame = _FRAME.unpack_from(data, position + 4)
            elif marker == _METADATA:
                may_be_turned |= _mentions_orientation(
                    bytes(data[position : position + 2 + length])
                )
            position += 2 + length
    except struct.error:
        return None
    if frame is None or (lead, marker) != (0xFF, _SCAN):
        return None
    bits, height, width, channels = frame
    if bits != 8 or channels not in (1, 3) or not height or not width:
        return None
    if not may_be_turned:
        return JpegHeader(height, width, 1)
    head = io.BytesIO(data[: position + 2 + length])
    try:
        return JpegHeader(height, width, orientation_of(JpegImagePlugin.JpegImageFile(head)))
    except (SyntaxError, OSError, ValueError):
        return None


def orientation_of(image: Image.Image) -> int:
    """Damaged metadata counts as none, since the pixels may well be sound."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return 1
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1


def _mentions_orientation(segment: bytes) -> bool:
    """Whether the segment holds EXIF's tag 0x0112, in either byte order, or XMP's name for it."""
    return b"\x01\x12" in segment or b"\x12\x01" in segment or b"tiff:Orientation" in segment
