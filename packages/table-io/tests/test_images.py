import io

import pytest
from PIL import Image

from spanwise import table_io
from spanwise.core import DataError


def encode_image(shade, image_format="png"):
    Image.new("L", (40, 40), shade).save(content := io.BytesIO(), image_format)
    return content.getvalue()


@pytest.mark.parametrize("prefix", ["", "train/"])
def test_directory_names_are_labels(write_file, tmp_path, prefix):
    images = [encode_image(1), encode_image(2, "jpeg")]
    write_file(images[0], f"{prefix}007/a.png")
    write_file(images[1], f"{prefix}dog/b.JPG")
    write_file("text", "README.md")
    assert table_io.read_table(tmp_path).to_pydict() == {"image": images, "label": ["007", "dog"]}
    assert table_io.read_table(tmp_path / f"{prefix}dog").column_names == ["image"]


@pytest.mark.parametrize(
    "content", [b"", b"<html>", encode_image(1, "jpeg")[:-12], encode_image(1)[:50]], ids=range(4)
)
def test_unreadable_image_is_a_bad_row(write_file, tmp_path, content):
    write_file(encode_image(1), "cat/a.png")
    path = write_file(content, "cat/b.png")
    with pytest.raises(DataError, match=r"b\.png.*on_bad_rows=skip"):
        table_io.read_table(tmp_path)
    source = table_io.open_source(tmp_path, on_bad_rows="skip").settled()
    assert (source.num_rows, [row["file"] for row in source.set_aside]) == (1, [str(path)])


def test_metadata_file_supplies_the_columns(write_file, tmp_path):
    write_file(encode_image(1), "images/a.png")
    write_file(encode_image(2), "images/b.png")
    write_file("file_name,score\n./images/b.png,2\nimages/a.png,1\n", "metadata.csv")
    assert table_io.read_table(tmp_path)["score"].to_pylist() == [1, 2]
    for rows, message in [
        ("images/a.png,1", r"b\.png.*no metadata file"),
        ("images/a.png,1\nimages/a.png,2", "more than once"),
        ("c.png,1", "no such image"),
    ]:
        write_file(f"file_name,score\n{rows}\n", "metadata.csv")
        with pytest.raises(DataError, match=message):
            table_io.read_table(tmp_path)
