"""Whatever a file holds, the outcome is records or an error of ours that names the dataset."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import catalog
from tests.support.cli import invoke
from tests.support.samples import SAMPLES, as_bytes, sample

_INSERTS = st.binary(max_size=2) | st.sampled_from(
    [b"\0", b'"', b"\n", b",", b"\\ud800", b"9" * 5000, b"[" * 3000, b"\xff\xff\xff\x7f"]
)
_TEXTS = ["", " ", "\0", "\ud800", "a\udc80.jpg", "x" * 300 + ".jpg", "[1,", "[" * 3000, "image"]
_ODD = st.recursive(
    st.sampled_from([None, True, -1, 2**63, 10**400, 1.5, float("nan"), *_TEXTS]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_TEXTS), inner, max_size=1)
    ),
    max_leaves=2,
)
#: These end with a mark or state their size, which plain lines of text do not.
_SEALED = (
    *("coco", "karpathy", "json", "json of classes", "vqa", "json indices", "parquet"),
    *("tar", "gnu tar", "gzip", "bzip2", "xz", "zstd", "cifar", "flowers102"),
    "compressed flowers102",
)
_ADDED = ("coco", "csv", "flickr", "json", "json lines", "hub parquet", "tar", "metadata")


def _with_odd_part(draw, value):
    if not (isinstance(value, list | dict) and value and draw(st.integers(0, 7))):
        return draw(_ODD)
    changed = value.copy()
    key = draw(st.sampled_from([*value] if isinstance(value, dict) else range(len(value))))
    if isinstance(value, dict) and not draw(st.integers(0, 4)):
        changed[draw(st.sampled_from(_TEXTS))] = changed.pop(key)
    else:
        changed[key] = _with_odd_part(draw, value[key])
    return changed


def _write_damaged(draw, name, folder):
    file, content = draw(st.sampled_from([*sample(name).files.items()]))
    if not isinstance(content, bytes) and draw(st.booleans()):
        content = _with_odd_part(draw, content)
    else:
        content = bytearray(as_bytes(file, content))
        at, insert = draw(st.integers(0, len(content))), draw(_INSERTS)
        content[at : at + draw(st.sampled_from([0, 1, len(insert)]))] = insert
        content = bytes(content)
    sample(name).write(folder, **{file: content})


def _outcome(name, folder):
    """What the sample gives, or None if it is refused."""
    try:
        return sample(name).read(folder)
    except catalog.DataError as error:
        message = str(error)
    assert message.startswith("mine")
    return None


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=20)
@given(data=st.data())
def test_damage_never_escapes_as_a_foreign_error(tmp_path_factory, name, data):
    folder = tmp_path_factory.mktemp("damaged")
    _write_damaged(data.draw, name, folder)
    _outcome(name, folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", _ADDED)
@settings(max_examples=12)
@given(data=st.data())
def test_adding_damaged_data_gives_an_entry_or_a_message(tmp_path_factory, name, data):
    folder = tmp_path_factory.mktemp("added") / "alone"
    _write_damaged(data.draw, name, folder)
    try:
        entry = invoke("add", "new", folder / sample(name).source.get("files", ["."])[0])
    except SystemExit:
        return
    (folder / "new.yaml").write_text(entry, encoding="utf-8")
    assert catalog.load_yaml(folder / "new.yaml") == ["new"]
    assert len(list(catalog.get("new"))) == catalog.metadata("new").expect
    catalog.DatasetCatalog.remove("new")


@pytest.mark.slow
@pytest.mark.parametrize("name", _SEALED)
def test_a_file_that_is_cut_short_never_reads_as_less_data(tmp_path, name):
    sample(name).write(tmp_path)
    whole = sample(name).read(tmp_path)
    file, content = next(iter(sample(name).files.items()))
    content = as_bytes(file, content)
    step = 512 if name.endswith("tar") else len(content) // 12
    for length in (*range(0, len(content), step), len(content) - 1):
        sample(name).write(tmp_path, **{file: content[:length]})
        assert _outcome(name, tmp_path) in (None, whole), length


@pytest.mark.parametrize("name", ["csv of answers", "flickr", "json lines", "aircraft", "indices"])
def test_an_unfinished_download_is_not_read_with_its_zeros(tmp_path, name):
    file, content = next(iter(sample(name).files.items()))
    sample(name).write(tmp_path, **{file: as_bytes(file, content)[:-3] + bytes(999)})
    assert _outcome(name, tmp_path) is None
