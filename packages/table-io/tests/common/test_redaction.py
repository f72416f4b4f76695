"""With `redact_bad_rows`, no cell value reaches a spec, metadata, a notice or an error."""

import pytest

from spanwise import table_io
from spanwise.core import DataError, LocalRunner, PartitionMetadata

CASES = {
    "text_in_numbers.csv": ("a,x\n1,1\n1,2\n1,SECRET\n", "SECRET"),
    "title.csv": ("SECRET\n\na,x\n1,2\n", "SECRET"),
    "units.csv": ("a,x\nSECRET,SECRET\n1,2\n1,2\n1,2\n", "SECRET"),
    "date.csv": ("a,x\n1,03/04/1971\n", "1971"),
    "date.json": ('{"x": "03/04/1971"}\n', "1971"),
    "declared.csv": ("n,x\n1,1\nSECRET,1\n", "SECRET"),
    "scalar_row.json": ('{"x": 1}\n"SECRET"\n', "SECRET"),
    "scalar_in_array.json": ('[{"x": 1},\n"SECRET"]', "SECRET"),
}


def collect_outputs(source):
    outputs = []
    try:
        for partition in source.plan(LocalRunner(), None):
            metadata = PartitionMetadata()
            list(partition.read(None, metadata))
            outputs += [partition.part, metadata]
        outputs.append(source.settled().set_aside)
    except DataError as error:
        outputs.append(error)
    return outputs


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("redact", [False, True])
def test_cell_values_are_reported_only_without_redaction(write_file, notices, name, redact):
    content, value = CASES[name]
    options = {"types": {"n": "int64"}, "on_bad_rows": "skip", "redact_bad_rows": redact}
    source = table_io.open_source(write_file(content, name), **options)
    assert (value in repr([collect_outputs(source), notices])) != redact
