"""The text work of `noun_prompts`, done anew for each sample, as OVSegmentor's loader does it.

It gives the mapper's keys for the options multi_label=3, word_type="noun", templates="full",
use_entity=True and use_distilbert=True. Two choices favour it: the tagger is loaded once, and
entities are looked up in a table where upstream asks WordNet about every word.
"""

import random
from functools import cache
from typing import Any

import nltk
import open_clip

from catalog.mappers.noun_prompts.entities import load_vocabulary
from catalog.text.templates import template_set

_TEMPLATES = template_set("full")
_ENTITIES = load_vocabulary().spellings


def map_caption(caption: str, multi_label: int = 3) -> dict[str, Any]:
    """Draws from the global generator, which torch's DataLoader seeds for each worker."""
    words = nltk.word_tokenize(caption)
    tags = [tag for _, tag in _tagger().tag(words)]
    positions = [n for n, tag in enumerate(tags) if tag in ("NN", "NNS", "NNP")]
    nouns = [words[n] for n in positions]
    drawn = random.sample(nouns, min(multi_label, len(nouns)))
    prompts = [caption, *(random.choice(_TEMPLATES).format(noun) for noun in drawn)]
    prompts += [caption] * (multi_label - len(drawn))

    entities = [_ENTITIES.get(word.lower()) for word in words]
    masked = ["[MASK]" if entity else word for word, entity in zip(words, entities, strict=True)]
    named = " and ".join(dict.fromkeys(filter(None, entities)))
    return {
        "caption": open_clip.tokenize(prompts),
        "raw_caption": caption,
        "nouns": nouns,
        "noun_positions": positions,
        "prompts": prompts,
        "raw_question": " ".join(masked),
        "raw_answer": random.choice(_TEMPLATES).partition("{}")[0] + named,
        "target": -1,
    }


@cache
def _tagger() -> Any:
    return nltk.tag.PerceptronTagger()
