import io

import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

import catalog
from catalog.models import DualEncoder
from tests.integrations.models.tiny import LENGTH, save_tiny
from tests.support.data import encoded, photo, photo_rows

mixes_tokenizers = pytest.mark.skipif(
    transformers.__version__.startswith("4."), reason="its SigLIP refuses the tiny CLIP tokenizer"
)


@pytest.mark.parametrize(
    ("family", "text_keys"),
    [
        ("CLIP", ["input_ids", "attention_mask"]),
        pytest.param("Siglip", ["input_ids"], marks=mixes_tokenizers),
    ],
)
def test_embeddings_are_those_of_the_models_own_pipeline(
    arrow_dataset, tmp_path, family, text_keys
):
    folder = save_tiny(tmp_path / "model", family, model_input_names=text_keys)
    rows = [row | {"image": encoded(photo(n), "PNG")} for n, row in enumerate(photo_rows(3, 2))]
    rows[0]["caption"] = ["short", "far too long " * 9]
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        images=[Image.open(io.BytesIO(row["image"])) for row in rows],
        text=[text for row in rows for text in row["caption"]],
        padding="max_length",
        truncation=True,
        max_length=LENGTH,
        return_tensors="pt",
    )
    expected = transformers.AutoModel.from_pretrained(folder)(**inputs)

    model = DualEncoder(folder)
    [batch] = catalog.build_loader(arrow_dataset(rows), batch_size=3, mapper=model.mapper)

    for key, embeddings in model(batch).items():
        torch.testing.assert_close(normalize(embeddings), expected[key])


def test_an_image_three_pixels_high_keeps_its_colour(tmp_path):
    mapper = DualEncoder(save_tiny(tmp_path)).mapper
    pixels = []
    for size in [(40, 3), (40, 30)]:
        Image.new("RGB", size, (200, 10, 90)).save(tmp_path / "image.png")
        pixels.append(mapper({"file_name": tmp_path / "image.png", "captions": ["a"]})["image"])

    torch.testing.assert_close(*pixels)


@mixes_tokenizers
def test_a_processor_with_further_inputs_is_refused(tmp_path):
    folder = save_tiny(tmp_path, "Siglip")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    images = transformers.Siglip2ImageProcessor()
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)
    photo(0).save(tmp_path / "image.png")

    with pytest.raises(catalog.ConfigError, match="also gives pixel_attention_mask"):
        DualEncoder(folder).mapper({"file_name": tmp_path / "image.png", "captions": ["a"]})


def test_folders_without_a_whole_dual_encoder_are_explained(tmp_path):
    with pytest.raises(catalog.ConfigError, match="cannot load"):
        DualEncoder(tmp_path)

    whole = transformers.AutoModel.from_pretrained(save_tiny(tmp_path / "whole"))
    whole.save_pretrained(tmp_path / "weights")
    with pytest.raises(catalog.ConfigError, match="processor"):
        DualEncoder(tmp_path / "weights")

    transformers.CLIPTextModel(whole.config.text_config).save_pretrained(tmp_path / "text")
    with pytest.raises(catalog.ConfigError, match="does not embed both images and text"):
        DualEncoder(tmp_path / "text")
