"""Tokenises a prompt with its answer, and finds where the answer starts."""

from typing import Any, NamedTuple

from catalog.errors import ConfigError, require_count
from catalog.text.encoder import Encoder, Ids
from catalog.text.hugging_face import padding_token
from catalog.text.instruction_prompts import InstructionPrompts


class Row(NamedTuple):
    ids: Ids
    answer_start: int
    fault: str | None  #: Why the row cannot be used.


class InstructionTokenizer:
    """Takes the prompts that `prompts` writes."""

    def __init__(
        self, tokenizer: Any, prompts: InstructionPrompts, max_length: int, *, add_eos: bool
    ) -> None:
        self._max_length = require_count("max_length", max_length, 2)
        self._encode = Encoder(tokenizer)
        self._image_token = prompts.image_token
        self.image_id = self._find_image_id(tokenizer)
        self.pad_id: int = tokenizer.convert_tokens_to_ids(padding_token(tokenizer))
        self._opening, self._closing = self._encode.frame()
        if add_eos and tokenizer.eos_token_id is None:
            raise ConfigError(
                "the tokenizer has no end token. Set its eos_token, or add_eos=False."
            )
        if add_eos and self._closing[-1:] != [tokenizer.eos_token_id]:
            self._closing.append(tokenizer.eos_token_id)

        # Most of a prompt is its fixed preamble, which can be tokenised once and for all.
        self._skipped = 0
        if self.image_id is not None and self._encode.always_cuts_at(self.image_id):
            self._skipped = len(prompts.preamble)
            self._opening += self._encode([f"{prompts.preamble}{self._image_token}"])[0][:-1]

    def for_training(self, prompts: list[str], answers: list[str]) -> list[Row]:
        # A token may span the boundary, so the answer cannot be tokenised on its own.
        wholes = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
        encoded = self._encode([text[self._skipped :] for text in prompts + wholes])
        return [*map(self._training_row, encoded[: len(prompts)], encoded[len(prompts) :])]

    def for_generation(self, prompts: list[str]) -> list[Row]:
        """Without the closing tokens, after which a model would have nothing to say."""
        rows = []
        for body in self._encode([text[self._skipped :] for text in prompts]):
            ids = self._opening + body
            fault = self._too_long(len(ids)) if len(ids) > self._max_length else None
            rows.append(Row(ids[: self._max_length], len(ids), fault or self._image_fault(ids)))
        return rows

    def _training_row(self, prompt: Ids, whole: Ids) -> Row:
        ids = self._opening + whole
        if whole[-1:] != self._closing[-1:]:
            ids += self._closing
        # Nothing predicts the first token, so it never counts as part of the answer.
        start = max(1, len(self._opening) + _common_length(prompt, whole))
        fault = self._image_fault(ids)
        if start >= self._max_length:
            fault = self._too_long(start)
        elif start >= len(ids):
            fault = "its answer has no token to learn from"
        return Row(ids[: self._max_length], start, fault)

    def _too_long(self, length: int) -> str:
        return (
            f"its prompt takes {length} tokens, which leaves no room for an answer "
            f"within max_length={self._max_length}"
        )

    def _image_fault(self, ids: Ids) -> str | None:
        if self.image_id is None or (count := ids.count(self.image_id)) == 1:
            return None
        return f'its text holds "{self._image_token}" {count} times, but there is one image'

    def _find_image_id(self, tokenizer: Any) -> int | None:
        if (token := self._image_token) is None:
            return None
        [ids] = self._encode([token])
        if len(ids) == 1 and (ids[0] != tokenizer.unk_token_id or token == tokenizer.unk_token):
            return ids[0]
        raise ConfigError(
            f'the tokenizer has no single token for "{token}". Name your model\'s own with '
            "`image_token`; or set add_image_token=True and call "
            "model.resize_token_embeddings(len(mapper.tokenizer))."
        )


def _common_length(prompt: Ids, whole: Ids) -> int:
    if whole[: len(prompt)] == prompt:  # Nearly always, and quickly seen.
        return len(prompt)
    pairs = enumerate(zip(prompt, whole, strict=False))
    return next((n for n, (one, other) in pairs if one != other), len(whole))
