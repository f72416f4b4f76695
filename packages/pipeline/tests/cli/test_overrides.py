import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from spanwise.pipeline._cli.overrides import convert_arguments


def parse_argument(argument, sweep=False):
    return OverridesParser.create().parse_overrides(convert_arguments([argument], sweep=sweep))[-1]


@given(st.text("ab1_é{}=~;,:'\"\\ *?()/.#", min_size=1).filter(lambda text: text[0] not in "'\""))
def test_path_is_parsed_unchanged(path):
    assert parse_argument(f"output={path}").value() == path


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("output=2024_01", "2024_01"),
        ("output='a b'", "a b"),
        ("source.path=[ab].csv", "[ab].csv"),
        ("source.path=[a b.csv, 'c,d.csv']", ["a b.csv", "c,d.csv"]),
        ("source.separator=;", ";"),
        ("source.separator=,", ","),
        ("source.exclude=année", ["année"]),
        ("source.exclude=[2024,b]", ["2024", "b"]),
        ("source.missing_values=[]", []),
        ("split.keys=null", None),
        ("validation.schema=null", None),
        ("split.seed=3", 3),
        ("runner.options.temp_location=gs://b/a=1", "gs://b/a=1"),
    ],
)
def test_option_values_are_parsed(argument, value):
    assert parse_argument(argument).value() == value


def test_commas_sweep_only_under_multirun():
    assert parse_argument("source.path=a é.csv,b.csv").value() == "a é.csv,b.csv"
    swept = parse_argument("source.path=a é.csv,'b,c.csv'", sweep=True)
    assert list(swept.sweep_string_iterator()) == ["'a é.csv'", "'b,c.csv'"]
    assert (
        len(list(parse_argument("split.keys=[a,b],[c]", sweep=True).sweep_string_iterator())) == 2
    )


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("source.filter=a IS NOT NULL", "a IS NOT NULL"),
        ("source.filter=a IN ('x', 'é') OR \"b c\" >= 1", "a IN ('x', 'é') OR \"b c\" >= 1"),
        ("source.filter='x' = a OR a = 'y'", "'x' = a OR a = 'y'"),
        (r"source.filter=a ~ '\d+\\'", r"a ~ '\d+\\'"),
        ("source.filter=null", None),
        ("source.derive.x=coalesce(a, 0) != 1", "coalesce(a, 0) != 1"),
        (
            'source.derive={x: "a > 1", y: a::INT IN (1, 2), z: [a, 1]}',
            {"x": "a > 1", "y": "a::INT IN (1, 2)", "z": "[a, 1]"},
        ),
        (
            "source.join=[{path: s3://b/d=1/é.csv, keys: [a b, c], header_line: 2}]",
            [{"path": "s3://b/d=1/é.csv", "keys": ["a b", "c"], "header_line": 2}],
        ),
    ],
)
def test_sql_options_are_parsed_as_typed(argument, value):
    assert parse_argument(argument).value() == value


def test_commas_inside_an_expression_do_not_sweep():
    swept = parse_argument("source.filter=a IN (1,2),b > 1", sweep=True)
    assert list(swept.sweep_string_iterator()) == ["'a IN (1,2)'", "'b > 1'"]
