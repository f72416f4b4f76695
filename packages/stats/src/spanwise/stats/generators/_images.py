"""The formats and sizes of images, read from their headers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0.statistics_pb2 import FeatureNameStatistics

from spanwise.core.arrow.leaves import Path
from spanwise.stats._features.arrays import get_string_buffers, get_values
from spanwise.stats._features.paths import FeatureName
from spanwise.stats._features.types import ValueKind
from spanwise.stats._segments import Array
from spanwise.stats.generators import _base as base
from spanwise.stats.summaries import Moments

_SIGNATURES = {"bmp": b"BM", "gif": b"GIF8", "jpeg": b"\xff\xd8\xff", "png": b"\x89PNG\r\n\x1a\n"}
_JPEG_FRAME_MARKERS = [m for m in range(0xC0, 0xD0) if m not in (0xC4, 0xC8, 0xCC)]
_MAX_JPEG_SEGMENTS = 1024
_BMP_HEADER_SIZES = [12, 16, 40, 52, 56, 64, 108, 124]


@dataclass(frozen=True, kw_only=True)
class ImageDomains(base.FeatureGenerator[Moments], base.MetricGenerator):
    """Detects features that contain BMP, GIF, JPEG or PNG images, and their maximum size."""

    declared: Sequence[FeatureName] = ()
    """Features to report even if few of their values are images."""

    PATH_LIST_FIELDS = ("features", "declared")

    def compute_metrics(self, batch: pa.RecordBatch) -> Iterator[tuple[Path, str, Array]]:
        for path, _ in self._iter_features(batch, ValueKind.TEXT):
            values = get_values(batch, path).values
            data, offsets = get_string_buffers(values)
            is_known = np.zeros(len(values), bool)
            for name, signature in _SIGNATURES.items():
                rows = np.flatnonzero(pc.starts_with(values.cast(pa.large_binary()), signature))
                if len(rows):
                    files = _ByteRanges(data, offsets[rows], offsets[rows + 1])
                    width, height = _read_sizes(name, files)
                    is_known[rows] = is_image = (width > 0) & (height > 0)
                    yield path, name, is_image
                    yield path, "width", width[is_image]
                    yield path, "height", height[is_image]
            yield path, "UNKNOWN", ~is_known

    def add_stats(self, feature: FeatureNameStatistics, metrics: dict[str, base.Metric]) -> None:
        unknown = metrics["UNKNOWN"]
        if base.matches_domain(unknown.count - unknown.sum, unknown.count):
            feature.custom_stats.add(name="domain_info", str="image_domain {}")
        elif not unknown.count or tuple(feature.path.step) not in self.declared:
            return
        counts = {name: metrics[name].sum for name in ["UNKNOWN", *_SIGNATURES] if name in metrics}
        formats = base.make_rank_histogram({name: count for name, count in counts.items() if count})
        feature.custom_stats.add(name="image_format_histogram", rank_histogram=formats)
        if unknown.sum < unknown.count:
            for dimension in ("width", "height"):
                feature.custom_stats.add(name=f"image_max_{dimension}", num=metrics[dimension].max)


@dataclass(frozen=True)
class _ByteRanges:
    data: Array
    starts: Array
    stops: Array

    def read_int(self, offset: int | Array, dtype: str) -> Array:
        """Read an integer at `offset` in each file; 0 where the file is too short."""
        size, starts = np.dtype(dtype).itemsize, self.starts + offset
        indices: Array = starts[:, None] + np.arange(size)
        raw = self.data.take(indices, mode="clip")
        return np.where(starts + size <= self.stops, raw.view(dtype)[:, 0], 0).astype(np.int64)


def _read_sizes(image_format: str, files: _ByteRanges) -> tuple[Array, Array]:
    """Return the widths and heights, which are 0 where the header is invalid."""
    if image_format == "png":
        return files.read_int(16, ">u4"), files.read_int(20, ">u4")
    if image_format == "gif":
        return files.read_int(6, "<u2"), files.read_int(8, "<u2")
    if image_format == "jpeg":
        return _read_jpeg_sizes(files)
    header_size = files.read_int(14, "<u4")
    width = np.where(header_size == 12, files.read_int(18, "<u2"), files.read_int(18, "<i4"))
    # A negative height means that the top row comes first.
    height = np.where(header_size == 12, files.read_int(20, "<u2"), abs(files.read_int(22, "<i4")))
    return width * np.isin(header_size, _BMP_HEADER_SIZES), height


def _read_jpeg_sizes(files: _ByteRanges) -> tuple[Array, Array]:
    """Advance through the segments of all files in lockstep, up to their frame headers."""
    width, height = np.zeros((2, len(files.starts)), np.int64)
    pending, starts = np.arange(len(files.starts)), files.starts + 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        segments = _ByteRanges(files.data, starts, files.stops[pending])
        is_segment, marker = segments.read_int(0, "u1") == 0xFF, segments.read_int(1, "u1")
        is_frame = is_segment & np.isin(marker, _JPEG_FRAME_MARKERS)
        height[pending[is_frame]] = segments.read_int(5, ">u2")[is_frame]
        width[pending[is_frame]] = segments.read_int(7, ">u2")[is_frame]
        # Any number of 0xFF bytes may pad a marker.
        starts = starts + np.where(marker == 0xFF, 1, 2 + segments.read_int(2, ">u2"))
        pending, starts = pending[is_segment & ~is_frame], starts[is_segment & ~is_frame]
        if not len(pending):
            break
    return width, height
