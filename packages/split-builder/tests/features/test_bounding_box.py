import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError


def test_tfds_reads_boxes_and_their_format(compare_with_tfds):
    box = sb.BBox(xmin=0.25, ymin=0.0, xmax=0.5, ymax=1.0)
    features, loaded = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {
                "pixels": module.BBoxFeature(bbox_format="XYWH"),
                "objects": module.Sequence({"box": module.BBoxFeature()}),
            }
        ),
        [
            {"pixels": np.array([40, 30, 5, 6]), "objects": {"box": [box, np.array(box)]}},
            {"pixels": sb.BBox(4, 3, 2, 1), "objects": []},
        ],
    )
    assert features["pixels"].bbox_format.value == "XYWH"
    assert features["objects"]["box"].bbox_format.value == "REL_YXYX"
    assert loaded[0]["objects"] == [{"box": [0, 0.25, 1, 0.5]}] * 2


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ((0, 0, 1, 1.5), r"coordinates from 0 to 1, but got \(0.0, 0.0, 1.0, 1.5\)"),
        ((0, 0, 1, np.nan), "coordinates from 0 to 1"),
        ((0, 0.6, 1, 0.5), "xmin <= xmax"),
        ((0, 0, 1), "got 3 values"),
    ],
)
def test_invalid_box_is_rejected(build_examples, box, message):
    examples = [{"box": box if index == 5 else (0, 0, 1, 1)} for index in range(9)]
    with pytest.raises(DataError, match=f"key 5 .*{message}"):
        build_examples({"box": sb.BBoxFeature()}, examples)
