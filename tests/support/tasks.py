"""Datasets of questions and of clips, and small real tokenizers for them."""

import io
from functools import cache

import numpy as np
import pyarrow as pa
import tokenizers
import transformers

import catalog
from tests.support.data import encoded, photo, write_shard

BERT, SMOL = "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_table(source):
    return pa.ipc.open_file(source.files[0]).read_all()


def register_rows(folder, rows, *, name="mine", images=None, **entry):
    """Every column becomes a field of the records."""
    if "table" not in catalog.config.plugins.FORMATS.names():
        catalog.register_format("table")(read_table)
    source = {"format": "table", "files": [write_shard(folder / f"{name}.arrow", rows)]}
    catalog.register(name, source=source | ({"images": images} if images else {}), **entry)
    return name


def question_rows(*pairs):
    return [
        {
            "image": encoded(photo(n)),
            "question": question,
            "answers": answers,
            "question_id": 70 + n,
        }
        for n, (question, answers) in enumerate(pairs)
    ]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def bits(text):
    return [digit == "1" for digit in text]


def small_tokenizer(frame=None, *, spaces="bytes", **options):
    """A byte-pair tokenizer that builds in milliseconds. `frame` is such as "<s> $A </s>"."""
    backend = tokenizers.Tokenizer.from_str(_trained(spaces))
    if frame:
        ids = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
        backend.post_processor = tokenizers.processors.TemplateProcessing(frame, special_tokens=ids)
    options = {"eos_token": "</s>", "unk_token": "<unk>"} | options
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)


@cache
def _trained(spaces):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    splitters = tokenizers.pre_tokenizers
    if spaces == "bytes":
        backend.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
    else:  # As in Llama's, where only the start of the whole text gains a space.
        backend.pre_tokenizer = splitters.Metaspace(prepend_scheme="first", split=False)
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<unk>", "<s>", "</s>", "<image>"],
        initial_alphabet=[*splitters.ByteLevel.alphabet(), "\n"],
        show_progress=False,
    )
    words = "Below is an instruction that describes a task. What colour? A: red red blue yes no"
    backend.train_from_iterator([words, "### Response:\nred\n\nred"], trainer)
    return backend.to_str()
