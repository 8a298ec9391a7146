import pytest

import catalog
from tests.support.data import photo_rows, write_shard


def ids(name):
    return [record["image_id"] for record in catalog.get(name)]


def register(*files, **source):
    catalog.register("mine", source={"format": "arrow", "files": files, **source})


@pytest.fixture
def parts(tmp_path, monkeypatch):
    folder = tmp_path / "a [folder]"
    for n in (10, 8, 9):
        write_shard(folder / f"parts/{n:02}.arrow", photo_rows(1, first=n))
    monkeypatch.setenv("DATASET", str(folder))
    return folder


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("parts/{08..10}.arrow", [8, 9, 10]),
        ("parts/{10,08}.arrow", [10, 8]),
        ("parts/*.arrow", [8, 9, 10]),
        ("**/0?.arrow", [8, 9]),
        ("parts\\{09..10}.arrow", [9, 10]),
    ],
)
def test_patterns_expand_in_order(parts, pattern, expected):
    register(pattern, root="data")
    assert ids("mine") == expected


@pytest.mark.parametrize(
    ("pattern", "named"), [("parts/{07..10}.arrow", "07.arrow"), ("parts/*.ipc", "*.ipc")]
)
def test_braces_promise_each_file_and_a_glob_must_match(parts, pattern, named):
    register(pattern, root="data")
    with pytest.raises(catalog.MissingDataError) as error:
        catalog.get("mine")
    assert f"mine: cannot find {parts}/parts/{named}\n" in str(error.value)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("{0..99999999999}.arrow", "more than"), ("{0..3.arrow", "braces")]
)
def test_a_senseless_pattern_is_refused(pattern, cause):
    register(pattern)
    with pytest.raises(catalog.ConfigError, match=cause):
        catalog.get("mine")


def test_roots_resolve_on_use(tmp_path, monkeypatch):
    register("x.arrow", root="data")
    write_shard(tmp_path / "datasets/x.arrow", photo_rows(1, first=1))
    write_shard(tmp_path / "other/x.arrow", photo_rows(1, first=2))
    monkeypatch.chdir(tmp_path)
    assert ids("mine") == [1]
    monkeypatch.setenv("DATASET", "other")
    assert ids("mine") == [2]
    assert catalog.metadata("mine").arrow_root == str(tmp_path / "other")


def test_paths_without_a_root_start_at_their_file(tmp_path, write_yaml, monkeypatch):
    write_shard(tmp_path / "project/x.arrow", photo_rows(2))
    write_yaml("datasets: {mine: {source: {format: arrow, files: x.arrow}}}", "project/d.yaml")
    monkeypatch.chdir(tmp_path)
    catalog.load_yaml("project/d.yaml")
    monkeypatch.chdir("/")
    assert ids("mine") == [0, 1]


def test_paths_given_to_register_start_at_the_working_directory(parts, monkeypatch):
    monkeypatch.chdir(parts)
    register("parts/09.arrow")
    monkeypatch.chdir("/")
    assert ids("mine") == [9]


def test_an_absent_root_names_path_variable_and_where_to_get_the_data(tmp_path, monkeypatch):
    monkeypatch.setenv("DATASET2", str(tmp_path / "absent"))
    with pytest.raises(catalog.MissingDataError) as error:
        catalog.get("vlp_val")
    path = tmp_path / "absent/pretrain_arrows_code224/coco_caption_karpathy_test.arrow"
    for fragment in ("vlp_val", str(path), "from DATASET2", "ViLT"):
        assert fragment in str(error.value)


def test_a_root_without_a_default_asks_for_its_variable(write_yaml):
    catalog.load_yaml(write_yaml("roots: {mine: {env: MY_UNSET_ROOT}}"))
    register("x.arrow", root="mine")
    with pytest.raises(catalog.MissingDataError, match=r"mine: .*Set MY_UNSET_ROOT"):
        catalog.get("mine")
