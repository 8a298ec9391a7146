import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

import catalog
from catalog.formats.tables.cells import ROWS as ROWS_IN_A_CHUNK
from tests.support.tables import as_csv, open_table, pairs

ROWS = [
    ("a/café 1.jpg", 'a dog, a "cat";\nand more'),
    ("#2.jpg", "None"),
    ("3.jpg", "007"),
    ("4.jpg", ""),
    ("5.jpg", "'tis\0 1e3"),
]
TABLE = [("image", "caption"), *ROWS]
CLEAN = as_csv(TABLE)
SAVED = {
    "clean": CLEAN,
    "semicolons": as_csv(TABLE, delimiter=";"),
    "tabs": as_csv(TABLE, delimiter="\t"),
    "all quoted": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "bom": "\ufeff" + as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "blank rows": "\n" + CLEAN.replace("None\n", "None\n\n,\n  \n") + "\n",
    "title": "My photos\n\n" + CLEAN,
    "title above semicolons": "My photos\n" + as_csv(TABLE, delimiter=";"),
    "title above tabs": "My photos\n" + as_csv(TABLE, delimiter="\t"),
    "padded title": "My photos,\n,\n" + CLEAN,
    "title with a comma": "Photos, 2024\n" + as_csv(TABLE, delimiter=";"),
    "other names": as_csv([(" FilePath", "TITLE "), *ROWS]),
    "trailing separators": as_csv([(*row, "") for row in TABLE]),
    "index column": as_csv([(n or "", *row) for n, row in enumerate(TABLE)]),
    "backslashes": CLEAN.replace("a/caf", ".\\a\\caf"),
    "spaces after commas": CLEAN.replace("jpg,", "jpg, ").replace("image,", "image, "),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "it's [1]; x=1.csv"


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(file, form):
    assert pairs(open_table(file, SAVED[form])) == ROWS


@pytest.mark.slow
@given(st.lists(st.text("ab0 ,;|\t\n\"'#é\\"), min_size=1), st.sampled_from(",;\t"))
def test_any_caption_stays_that_text(tmp_path_factory, captions, separator):
    rows = [(f"{n}.jpg", caption) for n, caption in enumerate(captions)]
    text = as_csv([("image", "caption"), *rows], delimiter=separator)
    assert pairs(open_table(tmp_path_factory.mktemp("t") / "t.csv", text)) == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(file, encoding):
    with pytest.raises(catalog.DataError, match=r"mine: .*`encoding`"):
        open_table(file, CLEAN.encode(encoding))
    assert pairs(open_table(file, CLEAN.encode(encoding), encoding=encoding)) == ROWS


def test_a_file_without_a_header_must_say_so_and_loses_no_row(file):
    with pytest.raises(catalog.DataError, match=r"only 'a/café 1.jpg'.*`header: false`"):
        open_table(file, as_csv(ROWS))
    columns = {"image": "column0", "caption": "column1"}
    assert pairs(open_table(file, as_csv(ROWS), header=False, columns=columns)) == ROWS


def test_quotes_can_be_plain_text(file):
    text = 'image\tcaption\na.jpg\t"Hi"\n'
    quoted, plain = open_table(file, text), open_table(file, text, options={"quote": ""})
    assert (pairs(quoted), pairs(plain)) == ([("a.jpg", "Hi")], [("a.jpg", '"Hi"')])
    assert quoted.fingerprint() != plain.fingerprint()


@pytest.mark.parametrize("sound_rows", [1, 17_000])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("b.jpg,one, two\nc.jpg,three, four", "3 cell"),
        ("b.jpg", "1 cell"),
        ('b.jpg,"open\nc.jpg,more', "quotes do not pair"),
        ('b.jpg,"Hi" she said', "quotes do not pair"),
        (",no image", "path of an image"),
        ("https://example.invalid/b.jpg,far", "img2dataset"),
        ("image,caption", "repeats the header"),
    ],
)
def test_a_faulty_row_is_named_and_never_skipped(file, sound_rows, fault, cause):
    with pytest.raises(catalog.DataError, match=f"mine: .*csv, line {sound_rows + 2}.*{cause}"):
        open_table(file, "image,caption\n" + "a.jpg,fine\n" * sound_rows + fault + "\n")


@pytest.mark.parametrize("sound_rows", [1, ROWS_IN_A_CHUNK - 1])
@pytest.mark.parametrize("footer", ["Total,,7", "Grand total:,all,7", ",Sum,7"])
def test_a_spreadsheets_closing_row_is_no_record(file, sound_rows, footer):
    with pytest.raises(catalog.DataError, match=f"line {sound_rows + 2}: .* spreadsheet's total"):
        open_table(file, "image,caption,n\n" + "a.jpg,fine,1\n" * sound_rows + footer + "\n")


@pytest.mark.parametrize("last", [("total.jpg", ""), ("img_0002", "1984"), ("b.jpg", "Total")])
def test_a_last_record_is_not_taken_for_a_total(file, last):
    assert pairs(open_table(file, as_csv([*TABLE, last]))) == [*ROWS, last]


@pytest.mark.parametrize("separator", ",;\t|")
def test_the_header_decides_the_separator_whatever_the_captions_hold(file, separator):
    others = ",;\t|".replace(separator, "")
    rows = [(f"{n}.jpg", f"a{others[0]}image{others[0]}text{others * 2}.") for n in range(30)]
    assert pairs(open_table(file, as_csv([TABLE[0], *rows], delimiter=separator))) == rows


@given(st.lists(st.text('ab ,;|\t"'), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_without_a_header_the_separator_is_found(tmp_path_factory, captions, separator):
    rows = [("0.jpg", "a cat"), *((f"{n}.jpg", caption) for n, caption in enumerate(captions))]
    path, columns = (
        tmp_path_factory.mktemp("t") / "t.csv",
        {"image": "column0", "caption": "column1"},
    )
    text = as_csv(rows, delimiter=separator)
    assert pairs(open_table(path, text, header=False, columns=columns)) == rows


def test_two_possible_separators_need_a_choice(file):
    source = {"header": False, "columns": {"image": "column1", "caption": "column0"}}
    with pytest.raises(catalog.DataError, match=r"could separate .*separator"):
        open_table(file, "red, round;a.jpg\n", **source)
    records = open_table(file, "red, round;a.jpg\n", options={"separator": ";"}, **source)
    assert pairs(records) == [("a.jpg", "red, round")]


@pytest.mark.parametrize("options", [{"separator": "\n"}, {"quote": "\r"}, {"quote": "''"}])
def test_impossible_marks_are_refused(file, options):
    with pytest.raises(catalog.ConfigError, match="`separator`"):
        open_table(file, CLEAN, options=options)


def test_files_follow_each_other_whatever_their_columns_order(tmp_path):
    (tmp_path / "0.csv").write_text("text;label;image\nfirst;3;a.jpg\n")
    records = open_table(tmp_path / "1.csv", CLEAN, files=tmp_path / "{0,1}.csv")
    assert pairs(records) == [("a.jpg", "first"), *ROWS]
    assert [record["label"] for record in records[:2]] == [3, None]


def test_the_real_msrvtt_table_agrees_with_the_csv_module(real_data):
    path = real_data / "video/MSRVTT_JSFUSION_test.csv"
    catalog.register("mine", source={"format": "csv", "files": path, "features": "/npy"})
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(r["video_id"], r["feature_file"], r["captions"]) for r in catalog.get("mine")] == [
        (row["video_id"], f"/npy/{row['video_id']}.npy", [row["sentence"]]) for row in rows
    ]


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(file):
    text = 'image\tcaption\na.jpg\t"A big tv\nb.jpg\ta cat\nc.jpg\ta screen of 40"\n'
    with pytest.raises(catalog.DataError, match=r"line 2: .*rows of other images.*quote"):
        open_table(file, text)
    assert len(open_table(file, text, options={"quote": ""})) == 3
    rows = [("a.jpg", "from b.jpg, cropped\nand turned")]
    assert pairs(open_table(file, as_csv([TABLE[0], *rows]))) == rows
