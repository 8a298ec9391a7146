import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image

import catalog
from tests.support.cli import invoke
from tests.support.data import encoded, photo, photo_rows, write_coco
from tests.support.tasks import npy, question_rows, register_rows, small_tokenizer


class Page(HTMLParser):
    """What a browser would find: tags, pictures by their labels, and text by its tag."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.texts = [], {}, {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, values := dict(attributes)))
        if tag == "img":
            image = Image.open(io.BytesIO(base64.b64decode(values["src"].partition(",")[2])))
            self.pictures.setdefault(values["alt"], []).append(np.array(image))

    def handle_data(self, data):
        if self.tags and data.strip():
            self.texts.setdefault(self.tags[-1][0], []).append(data)

    def values(self, attribute, *tags):
        return [own[attribute] for tag, own in self.tags if tag in tags]


@pytest.fixture
def show(tmp_path):
    def run(*arguments):
        printed = invoke("show", *arguments, "--output", tmp_path / "page.html")
        return Page(tmp_path / "page.html"), printed

    return run


def whole_epoch(name, epoch=0, **options):
    size = len(catalog.get(name))
    loader = catalog.build_loader(name, batch_size=size, shuffle=False, workers=0, **options)
    loader.set_epoch(epoch)
    return next(iter(loader))


def test_mapped_pictures_are_the_loader_s_own_with_normalising_undone(show, captions):
    options = "--mapper", "{normalize: [0.3, 0.2]}", "--seed", 5, "--epoch", 2
    page, _ = show(captions, *options, "--index", 3, "--index", -1)

    batch = whole_epoch(captions, epoch=2, seed=5)
    assert np.array_equal(page.pictures["image"], batch["image"][[3, 26]].permute(0, 2, 3, 1))
    ids, mask = (tokens[[3, 26]] for tokens in batch["tokens"].values())
    assert [*map(int, page.values("title", "span"))] == ids[mask.bool()].tolist()
    assert page.texts["span"][:6] == ["<start>", "picture", "1", "caption", "1", "<end>"]


def test_a_class_is_shown_by_name_beside_its_ready_pixels(show):
    page, printed = show("demo_classes_val", "--mapped", "--index", 7)

    record = catalog.get("demo_classes_val")[7]
    assert f"-> class_id: {record['class_id']} ({record['class_name']})" in printed
    assert np.array_equal(page.pictures["image"], page.pictures["32 x 32"])


@pytest.mark.slow
def test_noun_prompts_show_the_partner_and_the_masked_caption(show, arrow_dataset):
    rows = [row | {"caption": [f"a dog number {row['image_id']}"]} for row in photo_rows(5)]
    mapper = {"type": "noun_prompts", "cross_image": True, "recipe": "stretch", "size": 16}
    name = arrow_dataset(rows, role="train", mapper=mapper)

    page, printed = show(name, "--mapped")

    partners = whole_epoch(name, normalize=False)["cross_image"].permute(0, 2, 3, 1)
    assert np.array_equal(page.pictures["cross_image"], partners)
    assert "-> raw_question: a [MASK] number 4" in printed
    assert printed.count("-> cross_caption: a dog number") == 5


@pytest.mark.parametrize("ignore_instruction", [True, False])
def test_exactly_the_supervised_tokens_are_marked(show, tmp_path, ignore_instruction):
    mapper = {"tokenizer": small_tokenizer(), "ignore_instruction": ignore_instruction, "size": 8}
    rows = question_rows(("What colour?", ["red é", "red é"]))
    name = register_rows(tmp_path, rows, role="train", evaluator="vqa", mapper=mapper)

    page, printed = show(name, "--mapped")

    [labels] = whole_epoch(name)["labels"]
    assert [*map(int, page.values("title", "mark"))] == labels[labels != -100].tolist()
    assert ("\\n[[red é</s>]]" in printed) == ignore_instruction
    assert "answers: red é (2 times)" in printed


def test_a_clip_shows_its_frames_its_padding_and_its_attention_mask(show, tmp_path):
    tokenizer = small_tokenizer(cls_token="<s>", sep_token="</s>", pad_token="<unk>")
    lengths = {"max_video_len": 4, "max_length": 12}
    mapper = {"type": "video_text", "tokenizer": tokenizer, "mask": "textgen"} | lengths
    rows = [{"caption": "red red", "features": npy(np.array([[1, -1], [-1, 1], [1, 1]]))}]
    name = register_rows(tmp_path, rows, mapper=mapper)

    page, printed = show(name, "--mapped")

    [mask], [frames] = page.pictures["attention_mask"], page.pictures["vfeats, 3 of 4 frames"]
    assert np.array_equal(mask[..., 0] < 128, whole_epoch(name)["attention_mask"][0])
    redness = frames[:, ::2, 0].astype(int) - frames[:, ::2, 2]
    assert (redness / 140).round().tolist() == [[1, -1], [-1, 1], [1, 1], [0, 0]]
    assert "3 frames x 2" in page.pictures
    assert "-> caps: <s></s>red red</s>" in printed


def test_a_user_s_mapper_shows_its_pictures_whatever_their_scale(show, arrow_dataset):
    @catalog.register_mapper("ramp")
    def ramp():
        return lambda record: {"view": torch.tensor([-7.0, 9.0]).expand(3, 1, 2)}

    page, _ = show(arrow_dataset(photo_rows(1)), "--mapper", "ramp")

    assert page.pictures["view"][0][0, :, 0].tolist() == [0, 255]


def test_unreadable_records_are_shown_as_such(show, tmp_path):
    images = {"a.jpg": encoded(photo(0)), "gone.jpg": None, "b.jpg": b"text"}
    catalog.register("mine", source=write_coco(tmp_path, images))

    page, printed = show("mine", "--mapped")

    reasons = ["there is no such file"] * 2 + ["it is not an image"] * 2
    assert re.findall("unreadable: (.*)", printed) == reasons
    assert [text for text in page.texts["b"] if text in reasons] == reasons
    assert "gone.jpg caption 0" in page.texts["dd"]
    assert len(page.pictures["image"]) == 1


def test_text_stays_text_and_the_page_needs_nothing_else(show, arrow_dataset):
    text = '"></dd><script>alert(1)</script><img src=x> &amp; [red]'
    rows = [photo_rows(1)[0] | {"caption": [text, "a\x1b[2J\nrecord 9"], "image_id": text}]

    page, printed = show(arrow_dataset(rows, description=text), "--mapped")

    assert page.texts["dd"].count(text) == 2
    assert page.texts["p"][0].startswith(text)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe"}
    assert all(source.startswith("data:image/") for source in page.values("src", "img"))
    assert printed.splitlines()[1:3] == [f"  caption: {text}", "  caption: a\\x1b[2J\\nrecord 9"]


def test_records_are_a_sample_that_follows_the_seed(show, captions):
    first, again, other = (show(captions, "--sample", 4, "--seed", n)[1] for n in (0, 0, 1))

    assert first == again != other
    assert len(set(re.findall("^record .*", first, re.MULTILINE))) == 4


def test_a_png_holds_every_picture_even_beside_odd_ones(arrow_dataset, tmp_path):
    red, strip = Image.new("RGB", (30, 30), "red"), Image.new("RGB", (3000, 1), "blue")
    images = [encoded(red, "PNG"), encoded(strip, "PNG"), b"broken"]
    name = arrow_dataset([{"image": image, "caption": "ünï 狗"} for image in images])

    invoke("show", name, "--mapped", "-o", tmp_path / "new" / "sheet.png")

    with Image.open(tmp_path / "new" / "sheet.png") as sheet:
        areas = {colour: count for count, colour in sheet.getcolors(10**6)}
    assert (areas[255, 0, 0], areas[0, 0, 255]) == (2 * 224 * 224, 224 + 224 * 224)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--index", 27], "27 records, so none at 27"), (["-o", "a.pdf"], "End it in .html or .png")],
)
def test_mistakes_are_explained(captions, arguments, message):
    with pytest.raises(SystemExit, match=message):
        invoke("show", captions, *arguments)
