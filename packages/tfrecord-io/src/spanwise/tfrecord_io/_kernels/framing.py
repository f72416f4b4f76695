"""Scanning, verification and writing of frames: a record with its length and checksums."""

from spanwise.core.intrinsics import load32, load64, store32, store64
from spanwise.core.jit import inline, kernel
from spanwise.tfrecord_io._kernels.crc32c import (
    CRC_START,
    checksum_length,
    checksum_pair,
    extend_crc,
    mask_crc,
)
from spanwise.tfrecord_io._kernels.intrinsics import copy_from, get_address
from spanwise.tfrecord_io._wire import FOOTER_BYTES, HEADER_BYTES, ByteArray, Int64Array

OK, PARTIAL_HEADER, PARTIAL_PAYLOAD, BAD_HEADER, BAD_PAYLOAD, TOO_LARGE = range(6)


@inline
def _check_header(data: ByteArray, offset: int, size: int, max_size: int) -> int:
    """Return the status of the frame at `offset`, without verifying its payload."""
    if offset + HEADER_BYTES > size:
        return PARTIAL_HEADER
    length = load64(data, offset)
    if checksum_length(length) != load32(data, offset + 8):
        return BAD_HEADER
    if length < 0 or length > max_size:
        return TOO_LARGE
    return PARTIAL_PAYLOAD if offset + HEADER_BYTES + length + FOOTER_BYTES > size else OK


@kernel
def scan_frames(
    data: ByteArray,
    offset: int,
    stop: int,
    size: int,
    max_size: int,
    starts: Int64Array,
    ends: Int64Array,
) -> tuple[int, int, int]:
    """Verify the frames that start in `[offset, stop)`, and fill the payload `starts` and `ends`.

    Returns the status that ended the scan, the record count and the offset of the next frame.
    """
    count, status = 0, OK
    while True:
        first = count
        while count < min(first + 2, len(starts)) and offset < stop:
            status = _check_header(data, offset, size, max_size)
            if status != OK:
                break
            starts[count] = offset + HEADER_BYTES
            ends[count] = offset + HEADER_BYTES + load64(data, offset)
            offset = ends[count] + FOOTER_BYTES
            count += 1
        if count == first:
            return status, count, offset
        second = count - 1
        crc, other_crc = checksum_pair(
            data, starts[first], ends[first], starts[second], ends[second]
        )
        if crc != load32(data, ends[first]):
            return BAD_PAYLOAD, first, starts[first] - HEADER_BYTES
        if other_crc != load32(data, ends[second]):
            return BAD_PAYLOAD, second, starts[second] - HEADER_BYTES


@kernel
def find_header(data: ByteArray, offset: int, size: int, payload_start: int, is_eof: bool) -> int:
    """Return the offset of the first valid header at or after `offset`, or -1.

    If `payload_start` is not negative, the header must also follow the checksum of the bytes from
    there, which excludes frames nested in a payload. With `is_eof`, `size` counts as a header.
    """
    crc, crc_end = CRC_START, payload_start
    while offset <= size:
        length = load64(data, offset)
        is_header = length >> 32 == 0 and checksum_length(length) == load32(data, offset + 8)
        if (is_header and offset + HEADER_BYTES <= size) or (is_eof and offset == size):
            if payload_start < 0:
                return offset
            if offset - FOOTER_BYTES >= crc_end:
                crc = extend_crc(crc, data, crc_end, offset - FOOTER_BYTES)
                crc_end = offset - FOOTER_BYTES
                if mask_crc(crc) == load32(data, crc_end):
                    return offset
        offset += 1
    return -1


@kernel
def copy_records(
    data: ByteArray, starts: Int64Array, ends: Int64Array, out: ByteArray, targets: Int64Array
) -> None:
    for index in range(len(starts)):
        size = ends[index] - starts[index]
        copy_from(out, targets[index], get_address(data, starts[index], size), size)


@inline
def _write_header(out: ByteArray, offset: int, frame_end: int) -> tuple[int, int]:
    """Write the header of a frame, and return the start and end of its payload."""
    start, end = offset + HEADER_BYTES, frame_end - FOOTER_BYTES
    store64(out, offset, end - start)
    store32(out, offset + 8, checksum_length(end - start))
    return start, end


@kernel
def write_frames(out: ByteArray, offsets: Int64Array) -> None:
    """Write the header and footer of each frame, around the payload that `out` already holds."""
    for first in range(0, len(offsets) - 1, 2):
        second = min(first + 1, len(offsets) - 2)
        start, end = _write_header(out, offsets[first], offsets[first + 1])
        other_start, other_end = _write_header(out, offsets[second], offsets[second + 1])
        crc, other_crc = checksum_pair(out, start, end, other_start, other_end)
        store32(out, end, crc)
        store32(out, other_end, other_crc)
