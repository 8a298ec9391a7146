"""One question about each scene of two shapes, with its true answer."""

from collections.abc import Iterator

import pyarrow as pa

from catalog.formats.demo.drawing import COLOURS, SEED, with_article
from catalog.formats.demo.scenes import Scene, choose_scenes
from catalog.permutation import Indices
from catalog.rng import Stream

_PLACES = {"row": ("on the left", "on the right"), "column": ("at the top", "at the bottom")}
_ANSWERS = 10  # VQA's accuracy expects as many.


def draw_questions(ids: Indices) -> Iterator[pa.RecordBatch]:
    scenes, rng = choose_scenes(ids), Stream.of_records(SEED, 0, ids)
    asked = [*map(_ask, scenes, rng.fork("questions").uniform(3).tolist())]
    yield pa.record_batch(
        {
            "image_id": ids,
            "question_id": ids,
            "question": [question for question, _ in asked],
            "answers": [[answer] * _ANSWERS for _, answer in asked],
            "image": [*map(Scene.picture, scenes, rng.fork("pictures").uniform(6).tolist())],
        }
    )


def _ask(scene: Scene, draws: list[float]) -> tuple[str, str]:
    topic, which, other = draws
    side = int(which < 0.5)
    (colour, outline), place = scene.shapes[side], _PLACES[scene.layout][side]
    absent = [name for name in COLOURS if all(name != own for own, _ in scene.shapes)]
    sought, is_there = (colour, "yes") if other < 0.5 else (absent[int(which * len(absent))], "no")
    questions = [
        (f"What colour is the shape {place}?", colour),
        (f"Which shape is {place}?", outline),
        ("What colour is the background?", scene.background),
        (f"Is there {with_article(sought)} shape?", is_there),
    ]
    return questions[int(topic * len(questions))]
