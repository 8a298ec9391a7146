"""Draws the prompts that accompany a caption."""

from collections.abc import Sequence

from catalog.rng import Stream
from catalog.text.templates import fill


def draw_prompts(
    captions: Sequence[str],
    nouns: Sequence[Sequence[str]],
    templates: Sequence[str],
    count: int,
    rng: Stream,
) -> list[list[str]]:
    """Each caption, then `count` of its nouns in templates. The caption fills any shortfall."""
    noun_draws = rng.fork("nouns").uniform(count).tolist()
    template_draws = rng.fork("templates").integers(len(templates), count).tolist()
    prompts = []
    for caption, own, draws, numbers in zip(
        captions, nouns, noun_draws, template_draws, strict=True
    ):
        left = list(own)
        drawn = [left.pop(int(draw * len(left))) for draw in draws[: len(own)]]
        filled = [fill(templates[n], noun) for noun, n in zip(drawn, numbers, strict=False)]
        prompts.append([caption, *filled, *[caption] * (count - len(filled))])
    return prompts
