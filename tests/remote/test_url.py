import pytest

from catalog.remote.url import Url


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("http://me:secret@127.0.0.1:1/a/?sig=secret", "http://127.0.0.1:1/a"),
        ("HTTP://secret@127.0.0.1/a", "http://127.0.0.1/a"),
        ("http://me:sec/ret@127.0.0.1/a", "http://127.0.0.1/a"),
        ("http://127.0.0.1:8000/a@b", "http://127.0.0.1:8000/a@b"),
    ],
)
def test_the_public_form_has_neither_login_nor_query(text, public):
    url = Url.parse(text)
    assert url.public() == public
    assert "sec" not in repr(url) + url.redact(f"failed: '{url.private('x')}'")


@pytest.mark.parametrize("text", ["", "datasets", "/data/a://b", "C://data", "~/data"])
def test_a_path_is_no_url(text):
    assert Url.parse(text) is None
