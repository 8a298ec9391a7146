"""The prompts of instruction tuning, and the way back from generated text to a reply."""

import re
from collections.abc import Sequence

from catalog.errors import ConfigError, suggest
from catalog.text.vetting import fault_in

_TASK = (
    "Below is an instruction that describes a task. "
    "Write a response that appropriately completes the request.\n\n"
    "### Image:\n{image}\n\n### Instruction:\n{question}\n\n"
)
_PLAIN = _TASK + "### Response:\n"
_WITH_OPTIONS = _TASK + "### Input:\n{options}\n\n### Response:\n"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class _Template:
    """Text with placeholders. Unlike `str.format`, it looks up no attribute and no index."""

    def __init__(self, option: str, text: object, required: Sequence[str]) -> None:
        if not isinstance(text, str):
            raise ConfigError(f"{option} must be text with {{question}} in it, not {text!r}.")
        #: Fixed text and the names of placeholders, in turns.
        self._parts = _PLACEHOLDER.split(text)
        names = self._parts[1::2]
        for name in names:
            if name == "options" and name not in required:
                raise ConfigError(f"{option} cannot have {{options}}. Use `options_template`.")
            if name not in (known := ("image", *required)):
                raise ConfigError(f"{option} has an unknown {{{name}}}. {suggest(name, known)}")
        for name in required:
            if name not in names:
                raise ConfigError(f"{option} has no {{{name}}}. Add it where that text belongs.")
        if names.count("image") > 1:
            raise ConfigError(f"{option} has {{image}} twice, but a record has one image.")
        self.has_image = "image" in names
        #: What precedes the image, if that is the same for every question.
        self.preamble = self._parts[0] if names[0] == "image" else ""
        self.last_line = self._parts[-1].strip().rpartition("\n")[2].strip()

    def fill(self, values: dict[str, str]) -> str:
        parts = self._parts.copy()
        parts[1::2] = map(values.__getitem__, parts[1::2])
        return "".join(parts)


class InstructionPrompts:
    """A user's `template` is never mixed with ours: without its twin, it offers no options."""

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
        if fault := fault_in([template, options_template or "", image_token], "prompt"):
            raise ConfigError(f"{fault}.")
        self._marker = self._plain.last_line if response_marker is None else response_marker
        self._image_token = image_token

    @property
    def image_token(self) -> str | None:
        """None if the prompts have no slot for the image."""
        return self._image_token if self._plain.has_image else None

    @property
    def preamble(self) -> str:
        """The text before the image token, if all prompts share it."""
        return self._plain.preamble if self._plain.preamble == self._with_options.preamble else ""

    def write(self, question: str, options: Sequence[str] = ()) -> str:
        values = {"image": self._image_token, "question": question, "options": ", ".join(options)}
        return (self._with_options if options else self._plain).fill(values)

    def reply(self, text: str) -> str:
        return (text.rpartition(self._marker)[2] if self._marker else text).strip()
