import io
import re

import numpy as np
from PIL import Image

import catalog
from catalog.formats.demo import BACKGROUNDS, COLOURS
from catalog.formats.demo.tasks import DIRECTIONS, MARKS


def test_the_splits_have_their_declared_sizes_and_share_no_caption():
    train, val = catalog.get("demo_train"), catalog.get("demo_val")
    assert (len(train), len(val)) == (12000, 200)
    captions = [caption for record in (*train, *val) for caption in record["captions"]]
    assert len(set(captions)) == len(captions) == 12800


def test_a_fresh_cache_gets_the_same_scenes(tmp_path, monkeypatch):
    first = catalog.metadata("demo_val").arrows[0]
    monkeypatch.setenv("CATALOG_CACHE", str(tmp_path))
    catalog.get("demo_val")
    assert len(list(tmp_path.rglob("*.arrow"))) == 1
    assert catalog.metadata("demo_val").arrows[0] == first


def test_captions_are_true():
    [batch] = catalog.build_loader("demo_val", batch_size=200, size=96)
    colour = "|".join(COLOURS)
    sides = {"left": (1, -1), "right": (1, 1), "above": (0, -1), "below": (0, 1)}
    for image, captions in zip(batch["image"], batch["captions"], strict=True):
        pixels = image.permute(1, 2, 0).numpy().astype(int)

        def where(rgb, pixels=pixels):
            return np.argwhere(np.abs(pixels - rgb).max(axis=2) < 25)

        for caption in captions:
            one, other = (where(COLOURS[name]) for name in re.findall(colour, caption))
            assert min(len(one), len(other)) > 100
            assert len(where(BACKGROUNDS[re.search("|".join(BACKGROUNDS), caption)[0]])) > 5000
            axis, sign = sides[re.search("|".join(sides), caption)[0]]
            if len(set(re.findall(colour, caption))) == 2:
                assert sign * (one.mean(axis=0) - other.mean(axis=0))[axis] > 20


def demo(split):
    catalog.register("mine", source={"format": "demo", "split": split}, override=True)
    return catalog.get("mine")


def picture(records, row):
    return np.asarray(Image.open(io.BytesIO(records.shards[0].embedded_image(row)))).astype(int)


def area(pixels, rgb):
    return (np.abs(pixels - rgb).max(axis=2) < 30).sum()


def test_things_have_the_colours_and_sides_that_their_captions_say():
    records = demo("nouns_train")
    for row, record in enumerate(records[:60]):
        [caption], pixels = record["captions"], picture(records, row)
        colours = re.findall(r"(\w+) (?:kite|clock|umbrella|cup|bottle)", caption)
        left, right = colours[::-1] if "right" in caption else colours
        assert min(area(pixels[:, :48], COLOURS[left]), area(pixels[:, 48:], COLOURS[right])) > 80


def test_answers_about_colours_are_true():
    records, checked = demo("vqa_val"), set()
    for row, record in enumerate(records):
        question, [answer], pixels = record["question"], {*record["answers"]}, picture(records, row)
        halves = {"left?": pixels[:, :48], "right?": pixels[:, 48:]}
        halves |= {"top?": pixels[:48], "bottom?": pixels[48:]}
        if question.startswith("Is there"):
            assert (area(pixels, COLOURS[question.split()[3]]) > 100) == (answer == "yes")
        elif answer in COLOURS:
            assert area(halves[question.split()[-1]], COLOURS[answer]) > 100
        elif answer in BACKGROUNDS:
            assert area(pixels, BACKGROUNDS[answer]) > 5000
        checked.add(answer)
    assert checked >= {"yes", "no", "red", "grey"}


def test_a_clips_features_show_what_its_captions_say_and_stay_out_of_the_record():
    records = demo("video_val")
    for row, record in enumerate(records):
        frames = np.load(io.BytesIO(records.shards[0].column("features")[row].as_py()))
        shown = {mark for mark, value in zip(MARKS, frames[0], strict=False) if value > 0.5}
        heading = max(DIRECTIONS, key=lambda name: (frames[-1] - frames[0])[-2:] @ DIRECTIONS[name])
        for caption in record["captions"]:
            assert set(re.findall(r"\w+", caption)) & {*MARKS, *DIRECTIONS} == shown | {heading}
        assert "features" not in record
    seen = {record["captions"][0] for record in demo("video_train")}
    assert not seen & {record["captions"][0] for record in records}
