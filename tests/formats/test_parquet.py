import pyarrow as pa
import pytest

import catalog
from tests.support.data import encoded, photo
from tests.support.stored import (
    field,
    open_source,
    require_parquet,
    stored_images,
    write_hub_parquet,
)

pq = require_parquet()
IMAGES = [encoded(photo(n)) for n in range(3)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "0.parquet"


def read(*files, **source):
    return open_source(format="parquet", files=files, **source)


def write(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def test_the_real_hub_file_gives_images_and_named_classes(real_data):
    path = real_data / "tables/hf_cifar10.parquet"
    rows, records = pq.read_table(path).to_pylist(), read(path)
    names = catalog.metadata("mine").thing_classes
    assert stored_images(records) == [row["img"]["bytes"] for row in rows]
    assert field(records, "class_id") == field(rows, "label")
    assert (len(names), records[0]["class_name"]) == (10, "cat")


def test_rows_with_one_image_group_across_files(tmp_path):
    files = [
        write_hub_parquet(
            tmp_path / f"{n}.parquet", {"photo": IMAGES[n:], "Text": t}, photo="image"
        )
        for n, t in enumerate([["a", "b", "c"], ["d", "e"]])
    ]
    records = read(*files)
    assert field(records, "captions") == [["a"], ["b", "d"], ["c", "e"]]
    assert stored_images(records) == IMAGES
    assert stored_images(read(*files, per="caption")) == IMAGES + IMAGES[1:]


def test_two_label_columns_need_a_choice_and_shards_must_agree(file, tmp_path):
    columns = {"img": IMAGES[:1], "fine": [1], "coarse": [0]}
    write_hub_parquet(file, columns, img="image", fine=["ant", "bee"], coarse=["insect"])
    with pytest.raises(catalog.DataError, match=r"0\.parquet: .* could be the class_id"):
        read(file)
    assert field(read(file, columns={"class_id": "fine"}), "class_name") == ["bee"]
    other = write_hub_parquet(tmp_path / "1.parquet", columns, img="image", fine=["bee", "ant"])
    with pytest.raises(catalog.DataError, match=r"1\.parquet: its classes differ"):
        read(file, other, columns={"class_id": "fine"})


def test_img2datasets_failures_are_counted_and_its_keys_are_ids(file, caplog):
    shared = {
        "caption": ["a", "b", "c"],
        "url": ["https://example.invalid/a.jpg"] * 3,
        "key": ["000", "001", "002"],
        "status": ["success", "failed_to_download", "success"],
        "error_message": [None, "404", None],
    }
    records = read(write(file, **shared, jpg=[IMAGES[0], None, b"no"]))
    assert [(r["image_id"], *r["captions"]) for r in records] == [("000", "a"), ("002", "c")]
    assert "1 row(s) give no record" in caplog.text
    with pytest.raises(catalog.BadRecordError, match=r"record 1 \(row 2 of .*0\.parquet\)"):
        list(catalog.build_loader("mine", batch_size=2, mapper={"type": "image_text"}))
    with pytest.raises(catalog.DataError, match=r"mine: .*img2dataset"):
        read(write(file, **shared))


@pytest.mark.parametrize(
    "paths",
    [
        pa.array(["a\\é.jpg", "b.jpg"], pa.large_string()),
        pa.array(["a/é.jpg", "b.jpg"]).dictionary_encode(),
        pa.array([{"bytes": None, "path": path} for path in ("a/é.jpg", "b.jpg")]),
    ],
)
def test_paths_lead_to_files_and_further_columns_keep_their_type(file, paths):
    write(file, image=paths, captions=[["x", "y"], ["z"]], sim=[0.5, None], n=["01", "02"])
    records = read(file, images="/photos", columns={"score": "sim", "n": "n"})
    assert [(r["file_name"], r["captions"], r["score"], r["n"]) for r in records] == [
        ("/photos/a/é.jpg", ["x", "y"], 0.5, "01"),
        ("/photos/b.jpg", ["z"], None, "02"),
    ]


def test_clips_lead_to_their_features(file):
    write(file, video_id=[7, 7], start=[0, 0], end=[[4], [4]], sentence=["a", "b"])
    [record] = read(file, features="/npy")
    assert (record["feature_file"], record["captions"]) == ("/npy/7.npy", ["a", "b"])
    assert (record["start"], record["end"]) == ([0], [4])


def test_many_images_are_converted_a_few_at_a_time(file):
    images = [b"%d" % n for n in range(600)]
    records = read(write(file, jpg=images, text=["x"] * 600))
    assert stored_images(records) == images
    assert max(map(len, records.shards[0].column("image").chunks)) <= 256


def test_files_of_images_and_of_paths_do_not_mix(file, tmp_path):
    other = write(tmp_path / "1.parquet", image=["a.jpg"], text=["x"])
    with pytest.raises(catalog.DataError, match=r"1\.parquet, row 0: the image has another type"):
        read(write(file, image=IMAGES[:1], text=["x"]), other)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"image": ["a.jpg"], "caption": [7]}, "row 0: the caption 7 is not text"),
        ({"image": ["https://example.invalid/a"], "caption": ["x"]}, "img2dataset"),
        (
            {"image": [{"bytes": b"x", "path": None}, {"path": "a"}], "text": ["x", "y"]},
            "row 1 only names",
        ),
    ],
)
def test_a_faulty_row_is_named(file, columns, cause):
    with pytest.raises(catalog.DataError, match=rf"mine: .*0\.parquet.*{cause}"):
        read(write(file, **columns))


@pytest.mark.parametrize(
    ("text", "binary"),
    [
        (pa.large_string(), pa.large_binary()),
        (pa.string_view(), pa.binary_view()),
        (pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int8(), pa.binary())),
    ],
    ids=["large", "views", "dictionaries"],
)
def test_every_layout_of_text_and_bytes_reads_alike(file, text, binary):
    texts = {"key": "012", "status": ["success", "no", "success"], "error_message": "abc"}
    columns = {name: pa.array([*values], text) for name, values in texts.items()}
    columns["caption"] = pa.array([["a"], ["b"], ["c", "d"]], pa.large_list(text))
    try:
        table = pa.table(columns | {"jpg": pa.array(IMAGES, binary)})
        pq.write_table(table, file)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write the type")
    records = read(file)
    assert [(r["image_id"], *r["captions"]) for r in records] == [("0", "a"), ("2", "c", "d")]
    assert stored_images(records) == IMAGES[::2]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pa.array([0, 2**31 - 1], pa.date32()), "a value that Python cannot"),
        (pa.array([[0], [2**60]], pa.list_(pa.timestamp("ms"))), "a value that Python cannot"),
        (pa.array([b"a", b"\xff"]).view(pa.string()), "UTF-?8"),
    ],
    ids=["date", "times", "text"],
)
def test_a_value_that_no_record_could_hold_is_refused_at_once(file, column, cause):
    with pytest.raises(catalog.DataError, match=rf"mine: .*0\.parquet.*{cause}"):
        read(write(file, image=["a", "b"], text=["x", "y"], n=column), columns={"n": "n"})


def test_a_pages_checksum_is_compared(file):
    table = pa.table({"image": ["a.jpg"], "text": ["a red cat"]})
    pq.write_table(table, file, compression="none", write_page_checksum=True)
    file.write_bytes(file.read_bytes().replace(b"red cat", b"red car"))
    with pytest.raises(catalog.DataError, match=r"mine: cannot read .*0\.parquet.*CRC"):
        read(file)


def test_a_file_that_is_cut_short_is_named(file):
    file.write_bytes(write(file, image=["a.jpg"], text=["x"]).read_bytes()[:-9])
    with pytest.raises(catalog.DataError, match=r"mine: cannot read .*0\.parquet.*cut short"):
        read(file)
