"""Data never runs code. Each payload would create a folder, and is shown to if that is cheap."""

import io
import json
import os

import numpy as np
import pytest
import yaml

import catalog
from catalog.text.templates import class_prompts
from tests.support.data import encoded, photo
from tests.support.tasks import npy, question_rows, register_rows, small_tokenizer


@pytest.fixture
def proof(tmp_path):
    path = tmp_path / "ran"
    yield path
    assert not path.exists()


def undo(proof):
    """Fails unless the payload has just run, under a reader that trusts it."""
    proof.rmdir()


@pytest.mark.slow
@pytest.mark.parametrize(
    "tag", ["!!python/object/apply:", "!<tag:yaml.org,2002:python/object/apply:"]
)
def test_a_yaml_tag_runs_nothing_in_an_entry_or_a_vocabulary(write_yaml, proof, tag):
    path = write_yaml(f"datasets: {tag}os.mkdir{'>' * ('<' in tag)} ['{proof}']")
    yaml.unsafe_load(path.read_text())
    undo(proof)
    with pytest.raises(catalog.ConfigError, match="python/object"):
        catalog.load_yaml(path)
    with pytest.raises(catalog.ConfigError, match="python/object"):
        catalog.build_mapper("demo_train", type="noun_prompts", entities=path)


@pytest.mark.parametrize(
    "keys", ["mapper: 'os:mkdir'", "evaluator: os.mkdir", "mapper: {transform: os.mkdir}"]
)
def test_an_entry_cannot_name_a_function(write_yaml, keys):
    path = write_yaml(f"datasets: {{mine: {{source: {{format: demo}}, {keys}}}}}")
    with pytest.raises(catalog.ConfigError, match="mkdir"):
        catalog.build_mapper(*catalog.load_yaml(path))


def test_braces_in_templates_and_in_texts_stay_text(tmp_path):
    reach = "{0.__class__} {question.__class__} {question[0]} {question!r} {question:>9} %s \\1"
    assert class_prompts([reach], reach + " {}") == [[f"{reach} {reach}"]]
    name = register_rows(tmp_path, question_rows((reach + " {options}", ["no"])), evaluator="vqa")
    mapper = catalog.build_mapper(name, tokenizer=small_tokenizer(), template=reach + "{question}")
    assert mapper(catalog.get(name)[0])["instruction"] == reach + reach + " {options}"


@pytest.mark.parametrize("name", [".*", "(?#)", "__import__('os')"])
def test_an_entity_is_no_expression(name):
    with pytest.raises(catalog.ConfigError, match="could never match"):
        catalog.build_mapper("demo_train", type="noun_prompts", entities=[name])


def test_a_list_of_partners_is_not_evaluated(tmp_path, proof):
    payload = f"[__import__('os').mkdir('{proof}') or 0]"
    assert eval(payload) == [0]
    undo(proof)
    row = {"image": encoded(photo(0)), "caption": "a", "pairindex": payload, "pairentity": ["a"]}
    name = register_rows(tmp_path, [row], role="train")
    mapper = catalog.build_mapper(name, type="noun_prompts", cross_image=True, size=8)
    with pytest.raises(catalog.BadRecordError, match="pairindex must be a list"):
        mapper(catalog.get(name)[0])


def test_features_are_neither_unpickled_nor_their_header_evaluated(tmp_path, proof):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(proof),)

    pickled = npy(np.array([[Payload()]]))
    np.load(io.BytesIO(pickled), allow_pickle=True)
    undo(proof)
    header = f"__import__('os').mkdir('{proof}')\n".encode()
    written = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header
    name = register_rows(tmp_path, [{"caption": "a", "features": f} for f in (pickled, written)])
    tokenizer = small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")
    options = {"max_video_len": 2, "max_length": 9, "tokenizer": tokenizer}
    mapper = catalog.build_mapper(name, type="video_text", **options)
    for record, reason in zip(catalog.get(name), ("type object", "is damaged"), strict=True):
        with pytest.raises(catalog.BadRecordError, match=reason):
            mapper(record)


def test_a_tokenizers_own_code_is_not_run(tmp_path, proof):
    (tmp_path / "own.py").write_text(f"import os\nos.mkdir('{proof}')\nclass Own: ...")
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(catalog.ConfigError, match="cannot load the tokenizer"):
        catalog.build_mapper("demo_train", tokenizer=tmp_path)
