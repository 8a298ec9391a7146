import json

import pytest
import timm
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

import catalog
from catalog.models import Classifier, DualEncoder, ZeroShotClassifier
from tests.integrations.models.tiny import LENGTH, save_tiny
from tests.support.cli import invoke
from tests.support.data import encoded, photo

CLASSES = ["cat", "missile", "dog", "missile", "tree", "car"]


@pytest.fixture
def labelled(tmp_path):
    for n in range(12):
        (tmp_path / f"photos/{n % 6}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"photos/{n % 6}/{n}.png").write_bytes(encoded(photo(n), "PNG"))
    source = {"format": "folder", "images": tmp_path / "photos"}
    catalog.register(
        "labelled", source=source, evaluator="classification", metadata={"thing_classes": CLASSES}
    )
    return [Image.open(record["file_name"]) for record in catalog.get("labelled")]


def scores(model):
    [batch] = catalog.build_loader("labelled", batch_size=12, mapper=model.mapper)
    with torch.no_grad():
        return model(batch)["pred_class"]


@pytest.mark.slow
def test_resnet18_matches_the_accuracies_that_were_computed_without_us(real_data):
    reference = json.loads((real_data / "imagenet/reference.json").read_text())
    command = "eval", "imagenet_1k_val", "--model", reference["model"], "--json"
    model = timm.create_model(f"hf-hub:{reference['model']}", pretrained=True)
    results = [
        ("model_preprocessing", json.loads(invoke(*command))),
        ("entry_recipe", json.loads(invoke(*command, "--recipe", "imagenet_1k"))),
        ("entry_recipe", catalog.evaluate("imagenet_1k_val", Logits(model))),
    ]
    for row, metrics in results:
        expected = {key: reference[row][key] for key in ("top1", "top5")}
        assert metrics["class"] == pytest.approx(expected, abs=100 / reference["images"])


class Logits(torch.nn.Sequential):
    def forward(self, batch):
        return {"pred_class": super().forward(batch["image"])}


@pytest.fixture
def vit(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=16, patch_size=8, num_hidden_layers=1, num_labels=6, **sizes
    )
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(
        size={"height": 16, "width": 16}, image_std=[0.2, 0.3, 0.4]
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path / "vit")
    return tmp_path / "vit", model, processor


def test_a_hugging_face_classifier_gets_its_own_preprocessing_or_a_recipe(labelled, vit):
    folder, model, processor = vit
    expected = model(**processor(labelled, return_tensors="pt")).logits.detach()
    torch.testing.assert_close(scores(Classifier(folder)), expected)
    torch.testing.assert_close(
        scores(Classifier(folder, recipe="stretch")), expected, atol=3e-3, rtol=0
    )
    assert not torch.allclose(scores(Classifier(folder, recipe="imagenet_1k")), expected, atol=3e-3)


def test_a_model_for_other_classes_is_refused(vit):
    with pytest.raises(SystemExit, match=r"6 classes.*demo_classes_val has"):
        invoke("eval", "demo_classes_val", "--model", vit[0])


def test_weights_that_are_absent_or_damaged_are_refused(vit):
    folder, model, _ = vit
    model.vit.save_pretrained(folder)
    with pytest.raises(catalog.ConfigError, match=r"lacks weights .*classifier\.weight"):
        Classifier(folder)

    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(catalog.ConfigError, match="cannot load"):
        Classifier(folder)


def test_zero_shot_scores_are_cosines_with_the_mean_prompt(labelled, tmp_path):
    folder, templates = save_tiny(tmp_path / "clip"), ["a {}", "my {} 2"]
    clip = transformers.AutoModel.from_pretrained(folder)
    texts = [template.format(name) for name in CLASSES for template in templates]
    padding = {"padding": "max_length", "max_length": LENGTH, "return_tensors": "pt"}
    with torch.no_grad():
        output = clip(
            **transformers.AutoProcessor.from_pretrained(folder)(
                images=labelled, text=texts, **padding
            )
        )
    expected = output.image_embeds @ normalize(output.text_embeds.view(6, 2, -1).mean(dim=1)).T

    model = ZeroShotClassifier(DualEncoder(folder), CLASSES, templates)
    torch.testing.assert_close(scores(model), expected)
    flags = "--templates", templates[0], "--templates", templates[1], "--json"
    printed = json.loads(invoke("eval", "labelled", "--model", folder, *flags))
    assert printed == catalog.evaluate("labelled", model, mapper=model.mapper)
