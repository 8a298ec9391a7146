"""The baselines of the text-heavy mappers: their per-sample code on torch's DataLoader."""

from typing import Any

from torch.utils.data import default_collate

from benchmarks import instruction_baseline, video_baseline
from benchmarks.baseline import Rows, arrow_rows, data_loader, with_pillow
from benchmarks.data import read_table
from benchmarks.jobs import Setting
from catalog.commands.bench.meter import Batches
from catalog.text.tokenizers import load_tokenizer


def nouns(setting: Setting) -> Batches:
    from benchmarks.noun_baseline import map_caption

    images = arrow_rows(setting, with_pillow(setting))
    map_caption("This loads the tagger before any worker is forked.")

    def sample(n: int) -> dict[str, Any]:
        image, caption = images[n]
        text = map_caption(caption, setting.options["multi_label"])
        keys = ("caption", "raw_caption", "raw_question", "raw_answer", "target")
        return {"index": n, "image": image} | {key: text[key] for key in keys}

    return data_loader(Rows(sample, len(images)), setting, default_collate)


def instruction(setting: Setting) -> Batches:
    images = arrow_rows(setting, with_pillow(setting))
    records = read_table(setting.folder).select(["question", "answers"]).to_pylist()
    tokenizer = load_tokenizer(setting.options["tokenizer"])
    tokenizer.add_tokens(["<image>"], special_tokens=True)

    def collate(samples: list[Any]) -> dict[str, Any]:
        pixels, texts = zip(*samples, strict=True)
        stacked = {"index": range(len(samples)), "image": default_collate(list(pixels))}
        return stacked | instruction_baseline.collate(list(texts), tokenizer)

    rows = Rows(
        lambda n: (images[n][0], instruction_baseline.map_record(records[n], tokenizer)),
        len(images),
    )
    return data_loader(rows, setting, collate)


def video(setting: Setting) -> Batches:
    options = {key: setting.options[key] for key in ("max_video_len", "max_length", "mask")}
    tokenizer = load_tokenizer(setting.options["tokenizer"])
    records = [
        row
        | {"captions": row["caption"], "feature_file": setting.folder / f"{row['video_id']}.npy"}
        for row in read_table(setting.folder).to_pylist()
    ]

    def sample(n: int) -> dict[str, Any]:
        return {"index": n} | video_baseline.map_record(records[n], tokenizer, **options)

    return data_loader(Rows(sample, len(records)), setting, video_baseline.collate)
