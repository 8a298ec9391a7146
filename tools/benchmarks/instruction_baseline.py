"""The text side of instruction VQA one sample at a time, as Multimodal-GPT prepares it.

For torch's DataLoader: bind the tokenizer to both functions with `functools.partial`.
"""

import random
from collections import Counter
from typing import Any

import torch

Sample = dict[str, Any]

IGNORED = -100
TASK = (
    "Below is an instruction that describes a task. Write a response that appropriately "
    "completes the request.\n\n### Image:\n<image>\n\n### Instruction:\n"
)


def map_record(
    record: Sample, tokenizer: Any, *, option_prob: float = 0.5, max_length: int = 512
) -> Sample:
    votes: Counter[str] = Counter(record["answers"])
    [(answer, _)] = votes.most_common(1)
    prompt = TASK + record["question"]
    if len(votes) > 1 and random.random() < option_prob:
        prompt += "\n\n### Input:\n" + ", ".join(votes)
    prompt += "\n\n### Response:\n"

    ids = tokenizer(prompt + answer, truncation=True, max_length=max_length)["input_ids"]
    if ids[-1] != tokenizer.eos_token_id and len(ids) < max_length:
        ids.append(tokenizer.eos_token_id)
    hidden = len(tokenizer(prompt, truncation=True, max_length=max_length)["input_ids"])
    labels = [IGNORED] * hidden + ids[hidden:]
    return {"input_ids": ids, "labels": labels, "instruction": prompt, "answer": answer}


def collate(samples: list[Sample], tokenizer: Any) -> Sample:
    """Labels are padded by position, so that an end token which also pads is still learnt."""
    width = max(len(sample["input_ids"]) for sample in samples)

    def padded(row: list[int], fill: int) -> list[int]:
        padding = [fill] * (width - len(row))
        return row + padding if tokenizer.padding_side == "right" else padding + row

    pad_id = tokenizer.pad_token_id
    return {
        "input_ids": torch.tensor([padded(s["input_ids"], pad_id) for s in samples]),
        "attention_mask": torch.tensor([padded([1] * len(s["input_ids"]), 0) for s in samples]),
        "labels": torch.tensor([padded(s["labels"], IGNORED) for s in samples]),
        "instruction": [sample["instruction"] for sample in samples],
        "answer": [sample["answer"] for sample in samples],
    }
