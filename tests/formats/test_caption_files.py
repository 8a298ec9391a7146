import shutil

import pytest

import catalog
from tests.support.classified import write_images
from tests.support.stored import field, open_source


@pytest.fixture
def folder(tmp_path):
    folder = write_images(tmp_path / "photos", "a/é 1.v2.png", "b/2.JPG")
    (folder / "a/é 1.v2.txt").write_bytes("\ufeffone\r\ntwo\r\n".encode())
    (folder / "b/2.TXT").write_text("007")
    return folder


def read(folder, **source):
    return open_source(format="folder", images=folder, **source)


def test_each_image_has_the_text_beside_it(folder):
    records = read(folder)
    assert field(records, "file_name") == [f"{folder}/a/é 1.v2.png", f"{folder}/b/2.JPG"]
    assert field(records, "captions") == [["one\ntwo"], ["007"]]
    assert read(folder, options={"lines": True})[0]["captions"] == ["one", "two"]
    assert not hasattr(catalog.metadata("mine"), "thing_classes")


@pytest.mark.parametrize("source", [{"options": {"layout": "classes"}}, {"classes": ["a", "b"]}])
def test_classes_can_be_asked_for(folder, source):
    assert field(read(folder, **source), "class_name") == ["a", "b"]


def test_files_without_a_partner_are_reported(folder, caplog):
    write_images(folder, "b/3.png")
    (folder / "b/4.txt").touch()
    assert len(read(folder)) == 2
    assert "no record, for b/3.png, b/4.txt" in caplog.text


def test_a_copy_keeps_the_fingerprint_and_an_edit_shows(folder, tmp_path):
    before = read(folder).fingerprint()
    assert read(shutil.copytree(folder, tmp_path / "copy")).fingerprint() == before
    (folder / "b/2.TXT").write_text("008")
    assert read(folder)[1]["captions"] == ["008"]
    assert read(folder).fingerprint() != before


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    caption = "café" if encoding == "cp1252" else "tea"
    (write_images(tmp_path, "1.png") / "1.txt").write_bytes(caption.encode(encoding))
    with pytest.raises(catalog.DataError, match=r"mine: .*1\.txt.*`encoding`"):
        read(tmp_path)
    assert read(tmp_path, encoding=encoding)[0]["captions"] == [caption]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Metadata.csv", "file_name;text\nb/2.JPG;old\n"),
        ("metadata.jsonl", '{"file_name": "b/2.JPG", "text": "old"}'),
    ],
)
def test_a_metadata_table_prevails_and_an_edit_of_it_shows(folder, name, text):
    for caption in ("old", "new"):
        (folder / name).write_text(text.replace("old", caption))
        [record] = read(folder)
        assert (record["file_name"], record["captions"]) == (f"{folder}/b/2.JPG", [caption])
    (folder / "metadata.tsv").touch()
    with pytest.raises(catalog.DataError, match="one metadata table"):
        read(folder)
