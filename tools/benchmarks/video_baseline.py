"""Video and text one sample at a time, as MMPT prepares them.

For torch's DataLoader: bind the tokenizer and the options with `functools.partial`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

Sample = dict[str, Any]


def map_record(
    record: Sample, tokenizer: Any, *, max_video_len: int, max_length: int, mask: str | None = None
) -> Sample:
    """Loads the whole feature file, and takes the record's first caption."""
    features = np.load(record["feature_file"], allow_pickle=False)
    starts, ends = record.get("start", [0]), record.get("end", [len(features)])
    vfeats = np.zeros((max_video_len, features.shape[1]), np.float32)
    frames = 0
    for start, end in zip(starts, ends, strict=True):
        count = min(min(end, len(features)) - start, max_video_len - frames)
        if count > 0:
            vfeats[frames : frames + count] = features[start : start + count]
            frames += count

    width = max_length - max_video_len
    words = tokenizer(record["captions"][0], add_special_tokens=False)["input_ids"][: width - 3]
    ids = [tokenizer.cls_token_id, tokenizer.sep_token_id, *words, tokenizer.sep_token_id]
    sample = {
        "vfeats": torch.from_numpy(vfeats),
        "vmasks": torch.arange(max_video_len) < frames,
        "caps": torch.tensor(ids + [tokenizer.pad_token_id] * (width - len(ids))),
        "cmasks": torch.arange(width) < len(ids),
        "video_id": record["video_id"],
    }
    if mask is not None:
        sample["attention_mask"] = _mask(mask, max_video_len, max_length, frames, len(words) + 1)
    return sample


def collate(samples: list[Sample]) -> Sample:
    batch: Sample = default_collate(samples)
    return batch


def _mask(kind: str, slots: int, length: int, frames: int, tokens: int) -> Tensor:
    """Filled block by block. `tokens` counts the closing SEP."""
    sep = slots + 1
    video, text = slice(1, 1 + frames), slice(sep + 1, sep + 1 + tokens)
    mask = torch.zeros(length, length, dtype=torch.bool)
    mask[:, 0] = True
    if kind == "videogen":
        mask[video, video] = torch.ones(frames, frames, dtype=torch.bool).tril()
        mask[sep, video] = mask[sep, sep] = True
    else:
        mask[:, video] = mask[:, sep] = True
    if kind == "textgen":
        mask[text, text] = torch.ones(tokens, tokens, dtype=torch.bool).tril()
    else:
        mask[:, text] = True
    return mask
