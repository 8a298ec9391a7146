"""Text tables, written by the standard library and opened as datasets."""

import csv
import io

import catalog


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def open_table(path, content, per="caption", **source):
    """Writes `content` to `path`, whose suffix names the format, and returns the records."""
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = {"format": path.suffix[1:], "files": [path], "images": "/photos"} | source
    catalog.register("mine", source=source, per=per, override=True)
    return catalog.get("mine")


def pairs(records):
    return [(r["file_name"].removeprefix("/photos/"), *r["captions"]) for r in records]
