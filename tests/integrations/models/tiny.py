"""Real Hugging Face dual encoders with random weights, small enough to make in a test."""

import json
import string
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

LENGTH = 24
_LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def save_tiny(folder, family="CLIP", **tokenizer_options):
    """`family` is the prefix of the classes in transformers: CLIP or Siglip."""
    letters = [*string.ascii_lowercase, *string.digits]
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    with TemporaryDirectory() as files:  # transformers 4 takes a vocabulary only from files.
        Path(files, "vocab.json").write_text(json.dumps({w: n for n, w in enumerate(words)}))
        Path(files, "merges.txt").write_text("#version: 0.2\n")
        tokenizer = transformers.CLIPTokenizer.from_pretrained(files, **tokenizer_options)
    ids = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")
    }
    config = getattr(transformers, f"{family}Config")(
        text_config=_LAYERS | ids | {"vocab_size": len(words), "max_position_embeddings": LENGTH},
        vision_config=_LAYERS | {"image_size": 16, "patch_size": 8},
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    square = {"height": 16, "width": 16}
    sizes = (
        {"size": {"shortest_edge": 20}, "crop_size": square}
        if family == "CLIP"
        else {"size": square}
    )
    images = getattr(transformers, f"{family}ImageProcessor")(**sizes)
    getattr(transformers, f"{family}Processor")(images, tokenizer).save_pretrained(folder)
    return folder
