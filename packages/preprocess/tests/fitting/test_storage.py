import json
import math
import zipfile
from pathlib import Path

import pytest

from spanwise import preprocess
from spanwise.core import ConfigError, DataError
from spanwise.preprocess import Recipe

VERSION_1_ARCHIVE = Path(__file__).parents[4] / "tests" / "stored" / "version-1.zip"
TOKENS = [b"\xff", b"", b"a\nb", *(b"%d" % number for number in range(20_000))]


@pytest.fixture(scope="module")
def fitted():
    columns = {"x": "vocabulary", "y": {"clip": {"min": 0, "max": math.inf}}}
    return preprocess.fit(Recipe(columns), {"x": TOKENS, "y": [1.0] * len(TOKENS)})


def test_round_trip_keeps_all_parameters_and_bytes(fitted, tmp_path):
    fitted.save(tmp_path / "fit")
    loaded = preprocess.load(tmp_path / "fit")
    assert sorted(loaded.vocabularies["x"].tokens.to_pylist()) == sorted(TOKENS)
    assert loaded.recipe == fitted.recipe
    assert loaded.to_files() == fitted.to_files()
    assert loaded.batch_function().fingerprint == fitted.batch_function().fingerprint


def test_save_replaces_only_a_fit_and_its_exports(fitted, tmp_path):
    (tmp_path / "notes.txt").write_text("important")
    fitted.save(tmp_path, exports={preprocess.ONNX_FILE: b"stale"})
    preprocess.fit(Recipe({"z": []}), {"z": [1]}).save(tmp_path)
    assert preprocess.load(tmp_path).schema.names == ["z"]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", *fitted.to_files()}


def test_save_does_not_overwrite_other_files(fitted, tmp_path):
    (tmp_path / "parameters.arrow").write_text("important")
    for path in (tmp_path, tmp_path / "parameters.arrow"):
        with pytest.raises(ConfigError, match=r"parameters\.arrow"):
            fitted.save(path)
    assert (tmp_path / "parameters.arrow").read_text() == "important"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("parameters.arrow", b"19999", b"19990", "checksum"),
        (preprocess.METADATA_FILE, b'"oov_count": 1', b'"oov_count": 2', "checksum"),
        (preprocess.METADATA_FILE, b'"format_version": 1', b'"format_version": 2', "newer"),
        (preprocess.METADATA_FILE, b"{", b"[", "cannot be read"),
    ],
)
def test_damage_is_detected(fitted, tmp_path, name, old, new, message):
    fitted.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(DataError, match=message):
        preprocess.load(tmp_path)


def test_absent_previous_directory_is_an_error(fitted, tmp_path):
    with pytest.raises(DataError, match="no saved fit"):
        preprocess.fit(fitted.recipe, {"x": ["a"], "y": [1.0]}, tmp_path / "absent")


def test_saved_model_transform_keeps_its_ids_as_previous(tmp_path):
    with zipfile.ZipFile(VERSION_1_ARCHIVE) as archive:
        archive.extractall(tmp_path)
    directory = tmp_path / "out" / "transform"
    arguments = json.loads((directory / "spanwise_transform.json").read_text())["recipe"]
    data = {"payment": ["crypto", "crypto", "voucher"], "fare": [1.0] * 3, "tip": [1] * 3}
    fitted = preprocess.fit(Recipe(**arguments), data, previous=directory)
    tokens = [None, "cash", "card", "voucher", "unseen", "crypto"]
    assert [fitted.apply_row({"payment": token})["payment"] for token in tokens] == list(range(6))
    with pytest.raises(DataError, match=r"transform\.load"):
        preprocess.load(directory)


def test_saved_model_vocabulary_in_tfrecord_format():
    fixture = Path(__file__).with_name("tfrecord_vocabulary")
    tokens = preprocess.load_vocabularies(fixture)["id"].tokens.to_pylist()
    shown = json.loads((fixture / "spanwise_transform.json").read_text("utf-8"))["values"][0]
    assert [token.decode() for token in tokens] == shown["values"]["first_tokens"]
    assert {b"", b"x\ny"} <= set(tokens)
