"""The bounding box feature, which stores four float32 coordinates."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spanwise.split_builder._features.base import Doc, FeatureValueError, FieldArrays
from spanwise.split_builder._features.dtypes import parse_enum
from spanwise.split_builder._features.tensor import Tensor


class BBox(NamedTuple):
    """The coordinates of a box, in the order in which they are stored."""

    ymin: float
    xmin: float
    ymax: float
    xmax: float


class BBoxFormat(enum.StrEnum):
    """The meaning of four coordinates. `REL_` ones are fractions of the image's size."""

    XYXY = "XYXY"
    YXYX = "YXYX"
    XYWH = "XYWH"
    REL_XYXY = "REL_XYXY"
    REL_YXYX = "REL_YXYX"


@dataclass(frozen=True, init=False)
class BBoxFeature(Tensor):
    """A `BBox`, or any four numbers. They are stored in the given order.

    As in TFDS, the `REL_` formats require coordinates from 0 to 1, and the `YXYX` formats require
    that no minimum exceeds its maximum. `bbox_format=None` disables both checks.
    """

    bbox_format: str | None = None

    def __init__(self, *, bbox_format: str | None = BBoxFormat.REL_YXYX, doc: Doc = None) -> None:
        super().__init__((4,), "float32", doc=doc)
        if bbox_format is not None:
            bbox_format = parse_enum("bbox_format", bbox_format, BBoxFormat)
        object.__setattr__(self, "bbox_format", bbox_format)

    def encode(self, array: pa.Array, key: str) -> FieldArrays:
        fields, bbox_format = super().encode(array, key), self.bbox_format or ""
        boxes = np.asarray(fields[key].flatten()).reshape(-1, 4)
        checks = {}
        if bbox_format.startswith("REL_"):
            checks["coordinates from 0 to 1"] = (boxes >= 0) & (boxes <= 1)
        if bbox_format.endswith("YXYX"):
            checks["ymin <= ymax and xmin <= xmax"] = boxes[:, :2] <= boxes[:, 2:]
        for requirement, is_valid in checks.items():
            if not is_valid.all():
                box = ", ".join(map(str, boxes[is_valid.all(axis=1).argmin()]))
                raise FeatureValueError(key, f"requires {requirement}, but got ({box})")
        return fields
