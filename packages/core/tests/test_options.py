import math

import numpy as np
import pytest

from spanwise.core import ConfigError
from spanwise.core.options import check_choice, check_integer, check_number, format_suggestion


def test_check_integer_returns_a_python_int():
    result = check_integer("seed", np.int8(3), 3, 3)
    assert (type(result), result) == (int, 3)


@pytest.mark.parametrize("value", [0, 1001, True, 2.0, "2", None])
def test_check_integer_rejects_other_types_and_out_of_range_values(value):
    with pytest.raises(
        ConfigError, match=f"count must be an integer from 1 to 1,000, not {value!r}"
    ):
        check_integer("count", value, 1, 1000)


@pytest.mark.parametrize("value", [-0.5, math.nan, math.inf, True, "2"])
def test_check_number_rejects_invalid_values(value):
    check_number("rate", math.inf, 0, finite=False)
    with pytest.raises(ConfigError, match="rate must be a finite number, at least 0, not"):
        check_number("rate", value, 0)


def test_check_choice_rejects_an_unhashable_value():
    check_choice("mode", "a", {"a": 1, "b": 2})
    with pytest.raises(ConfigError, match=r"mode must be one of a, b, not \['a'\]"):
        check_choice("mode", ["a"], {"a": 1, "b": 2})


def test_suggestion_is_empty_without_a_similar_candidate():
    assert format_suggestion("zzz", ["seed"]) == ""
