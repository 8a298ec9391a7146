"""The `instruction` mapper: an image and a question, as a prompt for a language model."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from catalog.core.errors import ConfigError
from catalog.core.rng import KeyedRng
from catalog.core.validation import require_choice, require_flags
from catalog.image.pipeline import Target
from catalog.mappers.base import ADDRESS, require_field
from catalog.mappers.collation import Batch, Sample, collate
from catalog.mappers.image import ImageMapper
from catalog.records.selection import RecordSelection
from catalog.text.instructions import (
    InstructionPrompts,
    InstructionTokenizer,
    Row,
    answers_in,
    vote,
)
from catalog.text.tokenizers import pad, require_hugging_face
from catalog.text.validation import validate_text

_IGNORED = -100  # The label that torch's cross entropy passes over.
_TOKENS = frozenset({"input_ids", "attention_mask", "labels"})


class InstructionMapper(ImageMapper):
    """Training gives prompt, answer and labels. Evaluation gives the prompt alone, to go on from.

    Args:
        tokenizer: The language model's: a Hugging Face name, folder or object.
        option_prob: How often a question's distinct answers are offered as options.
        add_eos: End each complete answer with the end token.
        ignore_instruction: Leave the prompt out of the loss.
        padding_side: Default: the tokenizer's in training, and "left" in evaluation.
        template, options_template: Prompts with {image}, {question} and, in the second, {options}.
        response_marker: What `reply` cuts at. Default: the template's last line.
        image_token: What {image} becomes. It must be one token.
        add_image_token: Add that token to a copy of the tokenizer, which is then `tokenizer`.
    """

    def __init__(
        self,
        *,
        tokenizer: Any = None,
        max_length: int = 512,
        option_prob: float = 0.5,
        add_eos: bool = True,
        ignore_instruction: bool = True,
        padding_side: str | None = None,
        template: str | None = None,
        options_template: str | None = None,
        response_marker: str | None = None,
        image_token: str = "<image>",
        add_image_token: bool = False,
        interpolation: str = "bicubic",
        **image_options: Any,
    ) -> None:
        super().__init__(interpolation=interpolation, **image_options)
        require_flags(
            add_eos=add_eos, ignore_instruction=ignore_instruction, add_image_token=add_image_token
        )
        if not (isinstance(option_prob, int | float) and 0 <= option_prob <= 1):
            raise ConfigError(f"option_prob must be a number from 0 to 1, not {option_prob!r}.")
        self._option_prob = option_prob
        self._ignore_instruction = ignore_instruction
        self._prompts = InstructionPrompts(template, options_template, image_token, response_marker)
        self.tokenizer = require_hugging_face(tokenizer, "instruction")
        if add_image_token:
            if self.tokenizer is tokenizer:
                self.tokenizer = copy.deepcopy(tokenizer)
            self.tokenizer.add_tokens([image_token], special_tokens=True)
        self._text = InstructionTokenizer(
            self.tokenizer, self._prompts, max_length, add_eos=add_eos and self.train
        )
        if padding_side is None:
            padding_side = self.tokenizer.padding_side if self.train else "left"
        self._side = require_choice("padding_side", padding_side, ("left", "right"))

    def reply(self, text: str) -> str:
        """The answer in generated text: what follows the last response marker, trimmed."""
        return self._prompts.reply(text)

    def map_batch(self, selection: RecordSelection, rng: KeyedRng, target: Target) -> Batch:
        batch = _fields(selection.records)
        require_field(batch, "question", selection, mapper="instruction", holds="a question")
        if self.train:
            batch["instruction"], batch["answer"] = self._examples(selection, rng)
            rows = self._text.for_training(batch["instruction"], batch["answer"])
        else:
            batch["instruction"] = [*map(self._prompts.write, _questions(selection))]
            rows = self._text.for_generation(batch["instruction"])
        for slot, row in enumerate(rows):
            if row.fault:
                selection.reject(slot, row.fault)
        if len(selection.indices):
            batch["instance_id"] = [*map(str, selection.indices.tolist())]
        return batch | self._image_fields(selection, rng, target) | self._padded(rows)

    def split(self, batch: Batch, selection: RecordSelection) -> list[Sample]:
        """A sample has no padding. Its labels hide at most the prompt; collation does the rest."""
        by_record = {k: v for k, v in batch.items() if k not in (*_TOKENS, "instance_id")}
        samples = super().split(by_record, selection)
        real = batch["attention_mask"].bool()
        lengths = real.sum(dim=1).tolist()
        for key in filter(_TOKENS.__contains__, batch):
            source = "input_ids" if key == "labels" and not self._ignore_instruction else key
            for sample, tokens in zip(samples, batch[source][real].split(lengths), strict=True):
                sample[key] = tokens
        return samples

    def collate(self, samples: Sequence[Sample]) -> Batch:
        def padded(key: str, fill: int) -> Tensor:
            rows = [sample[key] for sample in samples]
            return pad_sequence(rows, batch_first=True, padding_value=fill, padding_side=self._side)

        batch = _fields(samples)
        batch["input_ids"] = ids = padded("input_ids", self._text.pad_id)
        batch["attention_mask"] = mask = padded("attention_mask", 0)
        if self.train:
            batch["labels"] = self._hide_unpredictable(padded("labels", _IGNORED), ids, mask)
        if "index" in batch:
            batch["instance_id"] = [*map(str, batch["index"].tolist())]
        return batch

    def _examples(self, selection: RecordSelection, rng: KeyedRng) -> tuple[list[str], list[str]]:
        """Each record's prompt and answer."""
        offers = (rng.fork("options").uniform()[:, 0] < self._option_prob).tolist()
        prompts, targets = [], []
        for slot, question in enumerate(_questions(selection)):
            answer, options = vote(_answers(selection, slot))
            offered = options if offers[slot] and len(options) > 1 else ()
            prompts.append(self._prompts.write(question, offered))
            targets.append(answer)
        return prompts, targets

    def _padded(self, rows: list[Row]) -> Batch:
        ids, real = pad([row.ids for row in rows], self._text.pad_id, side=self._side)
        input_ids, mask = torch.from_numpy(ids), torch.from_numpy(real.astype(np.int64))
        if not self.train:
            return {"input_ids": input_ids, "attention_mask": mask}
        if self._ignore_instruction:
            real &= real.cumsum(axis=1) > np.array([row.answer_start for row in rows])[:, None]
        labels = torch.from_numpy(np.where(real, ids, _IGNORED))
        labels = self._hide_unpredictable(labels, input_ids, mask)
        return {"input_ids": input_ids, "attention_mask": mask, "labels": labels}

    def _hide_unpredictable(self, labels: Tensor, ids: Tensor, mask: Tensor) -> Tensor:
        """No text leads a model to a row's first token or to its image."""
        labels.scatter_(1, mask.argmax(dim=1, keepdim=True), _IGNORED)
        if self._text.image_id is not None:
            labels.masked_fill_(ids == self._text.image_id, _IGNORED)
        return labels


def _fields(samples: Sequence[Sample]) -> Batch:
    batch = collate(samples, without=ADDRESS | _TOKENS)
    if "question_id" in batch:  # A list, as all ids are, since some datasets' are text.
        batch["question_id"] = [sample["question_id"] for sample in samples]
    return batch


def _questions(selection: RecordSelection) -> list[str]:
    questions = [record["question"] for record in selection.records]
    for slot, question in enumerate(questions):
        if fault := validate_text([question], "question"):
            selection.reject(slot, fault)
            questions[slot] = "?"
    return questions


def _answers(selection: RecordSelection, slot: int) -> list[str]:
    try:
        if answers := answers_in(selection.records[slot].get("answers")):
            return answers
        selection.reject(slot, "it has no answer to train on")
    except ValueError as reason:
        selection.reject(slot, reason)
    return ["?"]
