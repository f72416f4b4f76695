from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pytest

from spanwise import table_io
from spanwise.core import ConfigError, DataError
from spanwise.table_io._query.engine import open_cursor

TABLE = pa.table(
    {
        "x": [3],
        "unit price": [0.5],
        "name": ["Ann"],
        "tags": [[1, 2]],
        "point": [{"y": 7}],
        "seen": [datetime(2024, 1, 2, 23, tzinfo=UTC)],
    }
)


def evaluate(expression, **options):
    return (
        table_io.QuerySource(TABLE, derive={"result": expression}, **options)
        .to_table()["result"][0]
        .as_py()
    )


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('x * "unit price" -- a comment', 1.5),
        ("x * 1.1", 3.3),
        ("name.lower() || '!'", "ann!"),
        ("point.y + list_sum(tags)", 10),
        ("[tag + x for tag in tags]", [4, 5]),
        ("coalesce(nullif(x, 3), 9)", 9),
        ("CASE WHEN x IN (1, 3) AND name LIKE 'A%' THEN 'yes' END", "yes"),
        ("extract(hour FROM seen)", 23),
        ("CAST(seen + INTERVAL 1 HOUR AS DATE)", date(2024, 1, 3)),
        ("TRY(CAST(name AS INTEGER))", None),
        ("""'{"a": 1}'::JSON->>'a'""", "1"),
        (1, 1),
    ],
)
def test_row_wise_expression_is_evaluated(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x - avg(x)", "aggregate"),
        ("count(*)", "aggregate"),
        ("geomean(x)", "macro"),
        ("row_number() OVER ()", "window"),
        ("random()", "non-deterministic"),
        ("uuid()", "non-deterministic"),
        ("now()", "non-deterministic"),
        ("age(seen)", "non-deterministic"),
        ("current_date", "current time|non-deterministic"),
        ("ago(INTERVAL 1 DAY)", "macro"),
        ("unnest(tags)", "table function"),
        ("x IN (SELECT 1)", "subquery"),
        ("COLUMNS('x')", "star"),
        ("x, name", "single expression"),
        ("DISTINCT x", "single expression"),
        ("1; SELECT 2", "single expression"),
        ("unit price", "double quotes"),
        ("x >", "not a SQL expression"),
        ("nmae", "did you mean 'name'"),
        ("lowr(name)", "did you mean 'lower'"),
        ("name + 1", "name is string"),
    ],
)
def test_other_expression_is_rejected(expression, message):
    with pytest.raises(ConfigError, match=rf"source\.derive\.result: .*({message})"):
        evaluate(expression)


def test_files_are_out_of_reach(write_file):
    path = write_file("a\n1\n")
    for expression in (f"read_text('{path}')", f"(SELECT a FROM '{path}')"):
        with pytest.raises(ConfigError, match="not allowed"):
            evaluate(expression)
    with pytest.raises(duckdb.PermissionException):
        open_cursor().execute(f"SELECT * FROM read_csv('{path}')")
    with pytest.raises(duckdb.Error, match="locked"):
        open_cursor().execute("SET enable_external_access = true")


def test_error_quotes_the_value_unless_redacted():
    with pytest.raises(DataError, match="'Ann'"):
        evaluate("CAST(name AS INTEGER)")
    with pytest.raises(DataError, match="fails for a row") as error:
        evaluate("CAST(name AS INTEGER)", redact=True)
    assert "Ann" not in str(error.value)
