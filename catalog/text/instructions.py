"""Writes and tokenises the prompts and answers for instruction tuning."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from catalog.core.errors import ConfigError, suggest
from catalog.core.validation import require_count
from catalog.text.tokenizers import Encoder, Ids, padding_token
from catalog.text.validation import validate_text

_TASK = (
    "Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.\n\n"
    "### Image:\n{image}\n\n### Instruction:\n{question}\n\n"
)
_PLAIN = _TASK + "### Response:\n"
_WITH_OPTIONS = _TASK + "### Input:\n{options}\n\n### Response:\n"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def answers_in(field: object) -> list[str]:
    """A record's `answers` as a list without nulls. Raises ValueError for invalid text."""
    values = field if isinstance(field, list | tuple) else [field]
    answers: list[Any] = [value for value in values if value is not None]
    reason = validate_text(answers, "answer")
    if reason:
        raise ValueError(reason)
    return answers


def vote(answers: list[str]) -> tuple[str, list[str]]:
    """The most frequent answer (the first, in a tie), and the distinct answers in order."""
    counts = dict.fromkeys(answers, 0)
    for answer in answers:
        counts[answer] += 1
    return max(counts, key=counts.__getitem__), list(counts)


class _Template:
    """Text with `{name}` placeholders. Unlike `str.format`, it cannot read attributes or items."""

    def __init__(self, option: str, text: object, required: Sequence[str]) -> None:
        if not isinstance(text, str):
            raise ConfigError(f"{option} must be text with {{question}} in it, not {text!r}.")
        #: Fixed text at even positions, and the names of placeholders at odd ones.
        self._parts = _PLACEHOLDER.split(text)
        names = self._parts[1::2]
        known = ("image", *required)
        for name in names:
            if name == "options" and name not in required:
                raise ConfigError(f"{option} cannot have {{options}}. Use `options_template`.")
            if name not in known:
                raise ConfigError(f"{option} has an unknown {{{name}}}. {suggest(name, known)}")
        for name in required:
            if name not in names:
                raise ConfigError(f"{option} has no {{{name}}}. Add it where that text belongs.")
        if names.count("image") > 1:
            raise ConfigError(f"{option} has {{image}} twice, but a record has one image.")
        self.has_image = "image" in names
        #: The text before `{image}`, or "" if another placeholder comes first.
        self.preamble = self._parts[0] if names[0] == "image" else ""
        self.last_line = self._parts[-1].strip().rpartition("\n")[2].strip()

    def fill(self, values: dict[str, str]) -> str:
        parts = self._parts.copy()
        parts[1::2] = map(values.__getitem__, parts[1::2])
        return "".join(parts)


class InstructionPrompts:
    """Fills prompt templates with a question, and extracts the reply from generated text.

    If `template` is set without `options_template`, prompts list no answer options.
    """

    def __init__(
        self,
        template: str | None,
        options_template: str | None,
        image_token: str,
        response_marker: str | None,
    ) -> None:
        if not (isinstance(image_token, str) and image_token):
            raise ConfigError(f'image_token must be text such as "<image>", not {image_token!r}.')
        if not isinstance(response_marker, str | None):
            raise ConfigError(f"response_marker must be text, not {response_marker!r}.")
        if template is None:
            template = _PLAIN
            options_template = _WITH_OPTIONS if options_template is None else options_template
        self._plain = self._with_options = _Template("template", template, ["question"])
        if options_template is not None:
            required = ["question", "options"]
            self._with_options = _Template("options_template", options_template, required)
        if self._plain.has_image != self._with_options.has_image:
            raise ConfigError("only one template has {image}. Put it in both, or in neither.")
        reason = validate_text([template, options_template or "", image_token], "prompt")
        if reason:
            raise ConfigError(f"{reason}.")
        self._marker = self._plain.last_line if response_marker is None else response_marker
        self._image_token = image_token

    @property
    def image_token(self) -> str | None:
        """The text that stands for the image. None if the templates have no `{image}`."""
        return self._image_token if self._plain.has_image else None

    @property
    def preamble(self) -> str:
        """The text before the image token, if all prompts share it."""
        return self._plain.preamble if self._plain.preamble == self._with_options.preamble else ""

    def write(self, question: str, options: Sequence[str] = ()) -> str:
        values = {"image": self._image_token, "question": question, "options": ", ".join(options)}
        return (self._with_options if options else self._plain).fill(values)

    def reply(self, text: str) -> str:
        """The part of generated `text` after the last response marker."""
        return (text.rpartition(self._marker)[2] if self._marker else text).strip()


class Row(NamedTuple):
    """One tokenised sample."""

    ids: Ids
    answer_start: int  #: The position of the first token that the loss covers.
    error: str | None  #: Why the sample cannot be used, or None if it can.


class InstructionTokenizer:
    """Tokenises prompts from `InstructionPrompts.write`, and finds where each answer starts."""

    def __init__(
        self, tokenizer: Any, prompts: InstructionPrompts, max_length: int, *, add_eos: bool
    ) -> None:
        self._max_length = require_count("max_length", max_length, 2)
        self._encode = Encoder(tokenizer)
        self._image_token = prompts.image_token
        self.image_id = self._find_image_id(tokenizer)
        self.pad_id: int = tokenizer.convert_tokens_to_ids(padding_token(tokenizer))
        self._prefix, self._suffix = self._encode.frame()
        if add_eos and tokenizer.eos_token_id is None:
            raise ConfigError(
                "the tokenizer has no end token. Set its eos_token, or add_eos=False."
            )
        if add_eos and self._suffix[-1:] != [tokenizer.eos_token_id]:
            self._suffix.append(tokenizer.eos_token_id)

        # Most of a prompt is its fixed preamble, so tokenise that once and skip it in every text.
        self._skipped = 0
        if self.image_id is not None and self._encode.always_cuts_at(self.image_id):
            self._skipped = len(prompts.preamble)
            self._prefix += self._encode([f"{prompts.preamble}{self._image_token}"])[0][:-1]

    def for_training(self, prompts: list[str], answers: list[str]) -> list[Row]:
        """Tokenise each prompt with its answer and the closing special tokens."""
        # Tokenise the prompt with its answer, since one token may span the boundary between them.
        wholes = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
        encoded = self._encode([text[self._skipped :] for text in prompts + wholes])
        return [*map(self._training_row, encoded[: len(prompts)], encoded[len(prompts) :])]

    def for_generation(self, prompts: list[str]) -> list[Row]:
        """Tokenise the prompts alone, without an end token, so that the model continues them."""
        rows = []
        for body in self._encode([text[self._skipped :] for text in prompts]):
            ids = self._prefix + body
            error = self._too_long(len(ids)) if len(ids) > self._max_length else None
            rows.append(Row(ids[: self._max_length], len(ids), error or self._image_error(ids)))
        return rows

    def _training_row(self, prompt: Ids, whole: Ids) -> Row:
        ids = self._prefix + whole
        if whole[-1:] != self._suffix[-1:]:
            ids += self._suffix
        # A causal model cannot predict position 0, so the answer starts at 1 or later.
        start = max(1, len(self._prefix) + _common_length(prompt, whole))
        error = self._image_error(ids)
        if start >= self._max_length:
            error = self._too_long(start)
        elif start >= len(ids):
            error = "its answer has no token to learn from"
        return Row(ids[: self._max_length], start, error)

    def _too_long(self, length: int) -> str:
        return (
            f"its prompt takes {length} tokens, which leaves no room for an answer "
            f"within max_length={self._max_length}"
        )

    def _image_error(self, ids: Ids) -> str | None:
        if self.image_id is None:
            return None
        count = ids.count(self.image_id)
        if count == 1:
            return None
        return f'its text holds "{self._image_token}" {count} times, but there is one image'

    def _find_image_id(self, tokenizer: Any) -> int | None:
        token = self._image_token
        if token is None:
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
    """The length of the common prefix."""
    if whole[: len(prompt)] == prompt:  # The usual case, which needs no Python loop.
        return len(prompt)
    pairs = enumerate(zip(prompt, whole, strict=False))
    return next((n for n, (one, other) in pairs if one != other), len(whole))
