import os
import pty
import sys
import threading

import pytest
import torch
from torch import nn

import catalog
from tests.support.data import photo_rows


class Oracle(nn.Module):
    """Knows each caption's image, and notes the state in which it runs."""

    def __init__(self):
        super().__init__()
        self.dropout, self.frozen = nn.Dropout(0.9), nn.BatchNorm1d(1).eval()
        self.seen = []

    def forward(self, batch):
        self.seen.append((self.training, torch.is_grad_enabled(), batch["image"].shape))
        images = self.dropout(torch.eye(20)[batch.pop("image_id")])
        return {"image_embeds": images, "text_embeds": images[batch.pop("caption_rows")]}


class Recorder:
    def __init__(self, dataset_name="", output_dir=None, metadata=None, scale=1):
        self.given = dataset_name, output_dir, metadata, scale
        self.inputs = ["left over"]

    def reset(self):
        self.inputs = []

    def process(self, inputs, outputs):
        self.inputs.append(inputs)

    def evaluate(self):
        return {"batches": len(self.inputs) * self.given[-1]}


@pytest.fixture
def split(arrow_dataset):
    return arrow_dataset(photo_rows(11, captions=2), evaluator="retrieval", mapper={"size": 8})


def test_a_model_runs_in_eval_mode_without_gradients(split, capfd):
    model = Oracle()

    metrics = catalog.evaluate(split, model, batch_size=8, size=12)

    assert metrics["recall"]["irtr"] == 200
    assert model.seen == [(False, False, (8, 3, 12, 12)), (False, False, (3, 3, 12, 12))]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("training", [True, False])
def test_each_modules_mode_is_restored_even_after_a_failure(split, training):
    model = Oracle().train(training)
    model.frozen.train(not training)
    modes = [module.training for module in model.modules()]
    threads = threading.active_count()

    catalog.evaluate(split, model)
    assert [module.training for module in model.modules()] == modes
    with pytest.raises(TypeError):
        catalog.evaluate(split, model, collate=False, batch_size=1, workers=2)
    assert [module.training for module in model.modules()] == modes
    assert torch.is_grad_enabled()
    assert threading.active_count() <= threads


def test_a_training_split_is_scored_whole_in_order_and_without_augmentation(captions):
    recorder = Recorder()

    catalog.evaluate(captions, dict, batch_size=4, evaluator=recorder)

    plain = catalog.build_mapper(captions, train=False)
    expected = torch.stack([plain(record)["image"] for record in catalog.get(captions)])
    assert torch.equal(torch.cat([batch["image"] for batch in recorder.inputs]), expected)


@pytest.mark.parametrize(("option", "expected"), [(None, "meta"), ("cpu", "cpu")])
def test_batches_arrive_where_the_model_is(split, option, expected):
    model, recorder = nn.Identity(), Recorder()
    model.weight = nn.Parameter(torch.empty(1, device="meta"))

    catalog.evaluate(split, model, device=option, evaluator=recorder)

    assert recorder.inputs[0]["image"].device.type == expected


def test_a_terminal_shows_a_progress_bar(split, monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stderr, os.fdopen(screen), monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        catalog.evaluate(split, Oracle(), batch_size=4)
        os.set_blocking(screen, False)

        assert b"3/3" in os.read(screen, 1 << 16)


def test_a_registered_evaluator_gets_the_context_that_it_names(arrow_dataset, tmp_path):
    catalog.register_evaluator(Recorder)
    name = arrow_dataset(photo_rows(5), evaluator="recorder")

    evaluator = catalog.build_evaluator(name, output_dir=tmp_path, scale=3)

    assert evaluator.given == (name, tmp_path, catalog.metadata(name), 3)
    assert catalog.evaluate(name, dict, batch_size=2, evaluator={"scale": 10}) == {"batches": 30}


@pytest.mark.parametrize("tag", ["retrieval", "classification", "captioning"])
def test_the_tag_picks_the_evaluator_and_all_accept_an_output_dir(arrow_dataset, tmp_path, tag):
    name = arrow_dataset(photo_rows(1), evaluator=tag)

    evaluator = catalog.build_evaluator(name, output_dir=tmp_path)

    assert type(evaluator).__name__ == f"{tag.title()}Evaluator"


def test_an_entry_without_a_tag_lists_the_tags(arrow_dataset):
    with pytest.raises(catalog.ConfigError, match=r"mine: .* no `evaluator`.* classification"):
        catalog.build_evaluator(arrow_dataset(photo_rows(1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evaluator": {"ensembel": True}}, 'Did you mean "ensemble"'),
        ({"evaluator": "retreival"}, 'Did you mean "retrieval"'),
        ({"evaluator": Recorder}, "an object with reset, process and evaluate"),
        ({"evaluator": Recorder(), "output_dir": "out"}, "output_dir cannot be applied"),
        ({"drop_last": True}, "every record once, so it takes no drop_last"),
        ({"world_size": 2}, "distributed=False"),
        ({"model": "google/siglip"}, "model must be callable"),
        ({"sise": 8}, 'Did you mean "size"'),
    ],
)
def test_wrong_options_are_errors_that_name_the_split(split, options, message):
    with pytest.raises(catalog.ConfigError, match=f"^mine: .*{message}"):
        catalog.evaluate(split, **{"model": Oracle()} | options)
