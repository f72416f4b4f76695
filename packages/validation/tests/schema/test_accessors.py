import pytest

from spanwise import validation
from spanwise.core import ConfigError


def test_features_and_domains_are_edited_in_place(compute_statistics):
    schema = validation.infer_schema(compute_statistics({"w": ["a"] * 50, "s": [{"t": "b"}] * 50}))
    validation.get_domain(schema, "w").value.append("z")
    validation.set_domain(schema, ["s", "t"], "w")
    assert list(validation.get_domain(schema, ["s", "t"]).value) == ["a", "z"]
    with pytest.raises(ConfigError, match="no feature 'ww'; did you mean 'w'"):
        validation.get_feature(schema, "ww")
