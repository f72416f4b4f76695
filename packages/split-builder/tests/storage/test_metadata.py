import json

import pytest

from spanwise import split_builder as sb
from spanwise.core import DataError


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shardLengths": ["9"]}, "has .* bytes|holds 10 examples, but the metadata says 9"),
        ({"shardLengths": "many"}, "metadata is damaged"),
        ({"shardLengths": [str(10**30)]}, "metadata is damaged"),
        ({"shardLengths": ["-1"]}, "metadata is damaged"),
        ({"shardLengths": []}, "omits dataset-train"),
        ({"numBytes": float("inf")}, "metadata is damaged"),
        ({"filepathTemplate": "../{SPLIT}"}, "outside the dataset"),
    ],
)
def test_invalid_metadata_is_rejected(output_directory, change, message):
    sb.build_dataset(output_directory, {"train": {"x": range(10)}})
    info = json.loads((output_directory / "dataset_info.json").read_text())
    info["splits"][0] |= change
    (output_directory / "dataset_info.json").write_text(json.dumps(info))
    assert not sb.verify_dataset(output_directory).ok
    with pytest.raises(DataError, match=message):
        sb.load(output_directory).to_table()


def test_manifest_file_entries_have_stable_keys(output_directory):
    sb.build_dataset(output_directory, {"train": {"x": [1]}})
    manifest = json.loads((output_directory / "spanwise.json").read_text())
    assert {tuple(entry) for entry in manifest["files"]} == {("name", "size", "checksum")}
