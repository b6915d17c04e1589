"""Properties of compressed images that their decoders do not report, read from the headers."""

import struct

JPEG_2000_START = b"\xff\x4f\xff\x51"  # the markers SOC and SIZ
JPEG_2000_DEPTH_OFFSET = 42  # of the first component's Ssiz field, from SOC
JPEG_2000_CHROMA_STEP_OFFSET = 46  # of the second component's XRsiz field, from SOC
JPEG_2000_CODING_STYLE_MARKER = 0xFF52
JPEG_2000_COLOR_TRANSFORM_OFFSET = 8  # from the coding style marker
JPEG_2000_WAVELET_OFFSET = 13  # from the coding style marker
WEBP_HEADER_LENGTH = 12


def is_lossy_webp(content: bytes) -> bool:
    """Return whether the WebP file `content` has a chunk `VP8 `, as opposed to the lossless `VP8L`."""
    offset = WEBP_HEADER_LENGTH
    while offset + 8 <= len(content):
        chunk_name, chunk_length = struct.unpack_from("<4sI", content, offset)
        if chunk_name == b"VP8 ":
            return True
        offset += 8 + chunk_length + chunk_length % 2
    return False


def is_lossy_jpeg_2000(content: bytes) -> bool:
    """Return whether the JPEG 2000 file or codestream `content` uses the irreversible wavelet transform."""
    return content[_find_coding_style(content) + JPEG_2000_WAVELET_OFFSET] == 0


def has_jpeg_2000_color_conversion(content: bytes) -> bool:
    """Return whether decoding gives RGB: the codestream declares a color transform, or has subsampled chroma."""
    chroma_step = content[content.index(JPEG_2000_START) + JPEG_2000_CHROMA_STEP_OFFSET]
    return chroma_step > 1 or content[_find_coding_style(content) + JPEG_2000_COLOR_TRANSFORM_OFFSET] > 0


def read_jpeg_2000_bit_depth(content: bytes) -> int:
    """Return the bits per sample of the JPEG 2000 file or codestream `content`."""
    return (content[content.index(JPEG_2000_START) + JPEG_2000_DEPTH_OFFSET] & 0x7F) + 1


def _find_coding_style(content: bytes) -> int:
    """Return the offset of the coding style marker in the JPEG 2000 file or codestream `content`."""
    offset = content.index(JPEG_2000_START) + 2
    while True:
        marker, segment_length = struct.unpack_from(">HH", content, offset)
        if marker == JPEG_2000_CODING_STYLE_MARKER:
            return offset
        offset += 2 + segment_length
