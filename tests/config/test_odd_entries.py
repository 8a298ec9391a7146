"""Whatever an entry holds, it works or raises one of our errors."""

import re
from contextlib import chdir, suppress

import pytest
from braceexpand import braceexpand
from hypothesis import assume, example, given
from hypothesis import strategies as st

import catalog
from catalog.config.schema import EntrySpec, SourceSpec, SubsetSpec
from catalog.config.yaml_text import read_yaml
from catalog.formats.classes import read_classes
from catalog.storage.paths import count_names
from tests.support.data import photo_rows, write_shard
from tests.support.odd import VALUES, spliced

SOURCE = {"format": "arrow", "files": "a.arrow"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shard(tmp_path_factory.mktemp("odd") / "a.arrow", photo_rows(3)).parent


def use(folder, keys):
    with chdir(folder):
        catalog.register("base", source=SOURCE, override=True)
        with suppress(catalog.CatalogError):
            catalog.register("mine", **{"override": True} | keys)
            assert catalog.metadata("mine").as_dict()["name"] == "mine"
            assert catalog.get("mine")[-1]["image_id"] in range(3)


def changed(spec, base):
    return st.builds(lambda k, v: base | {k: v}, st.sampled_from(spec.__struct_fields__), VALUES)


@given(
    changed(EntrySpec, {"source": SOURCE})
    | st.fixed_dictionaries({"source": changed(SourceSpec, SOURCE)})
    | st.fixed_dictionaries({"subset": changed(SubsetSpec, {"of": "base", "first": 2})})
)
@example({"source": {"format": "cifar"}})
@example({"source": "\ud800"})
@example({"source": SOURCE | {"files": "~no one/a.arrow"}})
@example({"source": SOURCE | {"files": "x" * 300}})
@example({"source": SOURCE, "metadata": {"_computed": 1}})
@example({"source": SOURCE, "metadata": {"as_dict": 1}})
def test_keys_of_any_type(folder, keys):
    use(folder, keys)


@given(spliced([*"*?[]!-{},/\\~a", "**", ".arrow"]))
def test_any_pattern(folder, pattern):
    use(folder, {"source": SOURCE | {"files": f"a{pattern}"}})


@given(spliced([*"{},aZ1-", "..", "{1..3}", "{a,b}", "{c..a}", "{9..-2..4}", "{x,", ",y}", "{}"]))
@example("a,{b,{1..3}{c,}}{{d,e}}")
def test_names_are_counted_as_braceexpand_lists_them(pattern):
    try:
        counted = count_names(pattern)
    except catalog.ConfigError:
        assume(False)
    assert counted == len([*braceexpand(pattern)])


WORDS = re.findall(r"\w+|\W", "a: &a {b: [1, 2.5, x], c: {d: no}}\ne: {<<: *a, f: ''}\n")
TAGS = "int float bool null str seq map set omap binary timestamp merge".split()  # noqa: SIM905
DAMAGE = [*(f"!!{tag} " for tag in TAGS), "*a", "&a ", "? ", "<<: ", "---\n", "9" * 5000, *WORDS]


@given(st.integers(0, len(WORDS)), spliced(DAMAGE, 2))
@example(WORDS.index("["), "!!int ")
@example(WORDS.index("["), "!!timestamp ")
@example(WORDS.index("x"), "!!set ")
@example(WORDS.index("'"), "!!float ")
def test_damaged_yaml(folder, at, damage):
    (folder / "odd.yaml").write_text("".join([*WORDS[:at], damage, *WORDS[at:]]))
    with suppress(catalog.ConfigError):
        assert "Node(" not in repr(read_yaml(folder / "odd.yaml"))


@given(st.binary(max_size=12) | spliced([*"a\t\r\n \ufeff"]).map(str.encode))
def test_any_list_of_classes(folder, content):
    (folder / "classes.txt").write_bytes(content)
    with suppress(catalog.DataError):
        classes = read_classes(folder / "classes.txt")
        assert len(classes.ids()) == len(classes.names) > 0
        assert all(classes.labels + classes.names)


@pytest.mark.parametrize("name", ["a\0b", "x" * 300, "~no one/a.yaml"], ids=range(3))
def test_a_name_that_no_yaml_file_has_is_our_error(name):
    with pytest.raises(catalog.ConfigError, match="cannot read this file"):
        catalog.load_yaml(name)
