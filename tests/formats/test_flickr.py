import pytest

import catalog
from tests.support.stored import open_source
from tests.support.tables import open_table, pairs

AS_CSV = {"format": "csv", "header": False, "columns": {"image": "column0", "caption": "column1"}}


@pytest.mark.parametrize("source", [{"format": "flickr"}, AS_CSV])
def test_the_real_token_file_gives_five_captions_an_image(real_data, source):
    path, expected = real_data / "tables/Flickr8k.token.txt", {}
    for line in path.read_text().splitlines():
        name, caption = line.split("\t")
        expected.setdefault(name[:-2], []).append(caption)
    records = open_source(files=path, images="/photos", **source)
    assert pairs(records) == [(name, *captions) for name, captions in expected.items()]


def test_quotes_stay_and_an_images_lines_may_lie_apart(tmp_path):
    text = '\ufeffa b.jpg#0\t"Hi\r\n\r\nc.jpg#0 the #1 fan\r\na b.jpg#1\tagain'
    records = open_table(tmp_path / "t.flickr", text, per="image")
    assert pairs(records) == [("a b.jpg", '"Hi', "again"), ("c.jpg", "the #1 fan")]


@pytest.mark.parametrize("line", ["and more", "a.jpg#1", "a.jpg#1\ttwo\tcolumns"])
def test_another_line_is_an_error(tmp_path, line):
    with pytest.raises(catalog.DataError, match=r"mine: .*line 2: .* is not a name"):
        open_table(tmp_path / "t.flickr", f"a.jpg#0\tone\n{line}\n")
