import math

from spanwise.core import formatting


def test_format_number_handles_large_and_non_finite_values():
    values = [-0.0, 1e15 - 1, 1e15, -math.inf, math.nan]
    expected = ["0", "999,999,999,999,999", "1e+15", "-inf", "nan"]
    assert list(map(formatting.format_number, values)) == expected


def test_format_percent_never_rounds_to_zero_or_one_hundred():
    expected = ["0%", "under 0.1%", "12.5%", "over 99.9%", "100%"]
    assert list(map(formatting.format_percent, [0, 0.0004, 0.125, 0.9996, 1])) == expected


def test_format_count_pluralizes():
    assert [formatting.format_count(n, "row") for n in (1, 2000)] == ["1 row", "2,000 rows"]


def test_format_list_counts_omitted_items():
    assert formatting.format_list([1, 2], 2) == "1, 2"
    assert formatting.format_list([1, 2], 5, total_count=1002) == "1, 2 and 1,000 more"


def test_truncation_respects_max_length():
    assert formatting.truncate_text("abcde", 5) == "abcde"
    assert formatting.truncate_text("abcdef", 5) == "ab..."
    assert formatting.truncate_text("abcdef", 5, count_suffix=False) == "abcde..."
    assert formatting.format_excerpt("\n" + "a" * 99) == "'\\n" + "a" * 54 + "..."
