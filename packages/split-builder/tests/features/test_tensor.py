import numpy as np
import pytest

from spanwise import split_builder as sb
from spanwise.core import ConfigError, DataError


def test_numbers_as_text_and_mixed_types_match_tfds(compare_with_tfds):
    compare_with_tfds(
        lambda module: module.FeaturesDict(
            {
                "count": np.int64,
                "ratio": np.float32,
                "pair": module.Tensor(shape=(2,), dtype=np.int32),
                "flag": np.bool_,
            }
        ),
        [
            {"count": " 12", "ratio": "1e-3", "pair": ["1", 2], "flag": True},
            {"count": 2**62 + 1, "ratio": -1, "pair": range(2), "flag": 0},
            {"count": True, "ratio": np.float32(0.1), "pair": (np.int8(1), 2), "flag": np.True_},
            {"count": np.int32(4), "ratio": "nan", "pair": np.int32([3, 4]), "flag": 1},
        ],
    )


@pytest.mark.parametrize(("dtype", "text"), [(np.int64, "1.9"), (np.float32, ""), (bool, "False")])
def test_text_that_is_not_a_value_of_the_dtype_is_rejected(build_examples, dtype, text):
    with pytest.raises(DataError, match=f"key 0 .* feature 'x' is {np.dtype(dtype).name}, but got"):
        build_examples({"x": dtype}, [{"x": text}])


def test_encoding_is_a_member_or_a_name_in_any_case(tfds):
    spellings = [sb.Encoding.ZLIB, tfds.features.Encoding.ZLIB, "zlib", "ZLIB"]
    assert {sb.Tensor((2,), "int8", encoding).encoding for encoding in spellings} == {"zlib"}
    with pytest.raises(ConfigError, match="encoding"):
        sb.Tensor((2,), "int8", "gzip")
    with pytest.raises(ConfigError, match="doc must be a string"):
        sb.Text(doc=1)


def test_tfds_reads_bounds(compare_with_tfds):
    bounds = {"minimum": 0, "maximum": 5}
    features, _ = compare_with_tfds(
        lambda module: module.FeaturesDict(
            {"x": module.Tensor(shape=(), dtype=np.float32, **bounds)}
        ),
        [{"x": 0.5}],
    )
    info = features["x"].get_tensor_info()
    assert {"minimum": info.minimum, "maximum": info.maximum} == bounds
