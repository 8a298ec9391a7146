import pytest

import catalog

DEMO = "source: {format: demo}"


def entry(*lines):
    return "datasets:\n  mine:\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        (entry(DEMO, "evalutor: retrieval"), ['"mine"', '"evalutor"', 'mean "evaluator"']),
        (entry(DEMO, "Role: train"), ['"mine"', 'mean "role"']),
        (entry("source: {format: arrow, file: a}"), ['"mine"', 'mean "files"']),
        (entry("source: {format: arow, files: a}"), ['"mine"', 'mean "arrow"']),
        (entry("source: {format: arrow}"), ['"mine"', "needs `files`"]),
        (entry("source: {files: a}"), ['"mine"', "format"]),
        (entry("source: {format: arrow, files: a, root: dat}"), ['"mine"', 'mean "data"']),
        (entry(DEMO, "role: training"), ['"mine"', 'mean "train"']),
        (entry(DEMO, "evaluator: retreival"), ['"mine"', 'mean "retrieval"']),
        (entry(DEMO, "mapper: {type: imagetext}"), ['"mine"', 'mean "image_text"']),
        (entry(DEMO, "role: train", "role: eval"), ["line 5", "mine.role", "repeated"]),
        (entry(DEMO) + "  mine: {concat: [demo_val]}\n", ["line 4", "mine", "repeated"]),
        (entry(DEMO, "expect: 5,000"), ['"mine"', "expect", "whole number"]),
        (entry(DEMO, "description: no"), ['"mine"', "description", "quotes"]),
        (entry(DEMO, "metadata: {thing_classes: [cat, no]}"), ["thing_classes[1]", "quotes"]),
        (entry(DEMO, "metadata: {thing_classes: [010]}"), ["thing_classes[0]", "quotes"]),
        (entry(DEMO, "metadata: {evaluator_type: x}"), ['"mine"', "`evaluator`"]),
        (entry(DEMO, "concat: [demo_val]"), ['"mine"', "exactly one", "source and concat"]),
        (entry("role: train"), ['"mine"', "exactly one"]),
        (entry("concat: []"), ['"mine"', "concat"]),
        (entry("concat: [demo_vall]"), ['"mine"', 'mean "demo_val"']),
        (entry("subset: {of: demo_val}"), ['"mine"', "exactly one of indices"]),
        (entry("subset: {of: demo_val, fraction: 10}"), ['"mine"', "fraction"]),
        (entry("subset: {of: demo_val, first: 3, seed: 1}"), ['"mine"', "`seed`"]),
        (entry("subset: {of: demo_val, indices: [-1]}"), ['"mine"', "indices"]),
        (entry("concat: [b]") + "  b: {concat: [mine]}\n", ["cycle", "mine -> b -> mine"]),
        (entry("source: {format: arrow, files: [p{0..3}.arrow]}"), ["line 3", "quote"]),
        (entry('source: {format: arrow, files: "c:\\data"}'), ["line 3", "forward slashes"]),
        ("datasets:\n\tmine: {}\n", ["line 2", "tabs"]),
        ("datasets:\n  my data: {concat: [demo_val]}\n", ["'my data'", "letters"]),
        ("datasets:\n  mine:\n", ['"mine"', "mapping"]),
        ("dataset: {}", ['mean "datasets"']),
        ("- mine", ["mapping"]),
        ("version: 2\nnew_key: 1", ["version: 1", "upgrade"]),
        ("roots: {mine: {}}", ['root "mine"', "env"]),
        ("roots: {data: /elsewhere}", ['root "data"', "override"]),
        ("datasets: !!python/object/apply:os.getcwd []", ["line 1", "python/object"]),
        ("version: !!float one", ["tag"]),
        (entry(DEMO, "metadata: &loop {again: *loop}"), ["line 4", "itself"]),
    ],
)
def test_a_mistake_names_file_place_and_remedy(write_yaml, text, fragments):
    path = write_yaml(text)
    before = catalog.names()
    with pytest.raises(catalog.ConfigError) as error:
        catalog.load_yaml(path)
    for fragment in [str(path), *fragments]:
        assert fragment in str(error.value)
    assert catalog.names() == before


CLEAN = entry("description: café", DEMO, "role: train", "evaluator: retrieval")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "  \n\n").encode(),
        f"# My data\n---\n{CLEAN}".encode(),
        CLEAN.replace("train", "Train").replace("demo", "DEMO").replace("retr", "Retr").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "saved.yaml").write_bytes(data)
    assert catalog.load_yaml(tmp_path / "saved.yaml") == ["mine"]
    facts = catalog.metadata("mine")
    assert (facts.description, facts.role, facts.evaluator_type) == ("café", "train", "retrieval")


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "saved.yaml").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(catalog.ConfigError, match="encoding UTF-8"):
        catalog.load_yaml(tmp_path / "saved.yaml")


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(catalog.ConfigError, match=r"absent\.yaml"):
        catalog.load_yaml(tmp_path / "absent.yaml")


def test_values_read_as_people_mean_them(write_yaml):
    values = "{a: 010, b: 09, c: 1e-3, d: 1:30, e: 2024-01-31, no: 1_000}"
    catalog.load_yaml(write_yaml(entry(DEMO, f"metadata: {{values: {values}}}")))
    expected = {"a": 10, "b": 9, "c": 0.001, "d": "1:30", "e": "2024-01-31", "no": 1000}
    assert catalog.metadata("mine").values == expected


def test_a_merge_may_replace_a_key(write_yaml):
    text = f"datasets:\n  a: &a {{{DEMO}, role: train}}\n  2017: {{<<: *a, role: eval}}\n"
    catalog.load_yaml(write_yaml(text))
    assert (catalog.metadata("a").role, catalog.metadata("2017").role) == ("train", "eval")


def test_an_empty_file_adds_nothing(write_yaml):
    assert catalog.load_yaml(write_yaml("# later\n")) == []
