from pathlib import Path

import pytest

from spanwise import split_builder


@pytest.mark.parametrize(
    ("path", "name"), [("days/{span}.csv", "1"), ("days", "days/1.csv")], ids=["span", "file"]
)
def test_excluded_span_is_never_opened(command, write_trips, path, name):
    for day in (0, 2):
        write_trips(f"days/{day}.csv", seed=day)
    Path("days/1.csv").write_text('trip,fare\n1,2,3\n"')
    command(f"source.path={path}", status=1)
    result = command(f"source.path={path}", f"source.exclude_spans=[{name}]")
    assert "lacks" not in result.err
    assert split_builder.load("out/dataset").num_rows == 1200


def test_unknown_name_is_reported_and_excluding_all_spans_is_an_error(command, write_trips):
    write_trips("days/monday.csv")
    source = "source.path=days/{span}.csv"
    assert "'mondy', which the data lacks" in command(source, "source.exclude_spans=[mondy]").err
    assert "every span" in command(source, "source.exclude_spans=[monday]", status=1).err
