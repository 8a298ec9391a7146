from PIL import Image

from tests.support.cli import invoke


def test_the_demo_lists_streams_and_draws(tmp_path):
    output = invoke("demo", "demo_val", "-o", tmp_path / "new/batch.png")
    assert "vlp_train" in output
    assert "demo_val: 200 images in" in output
    assert len(Image.open(tmp_path / "new/batch.png").getcolors(2**24)) > 1000
