"""Prints retrieval's time and memory on Linux: `python -m ... IMAGES DIMENSIONS`."""

import json
import re
import sys
import time
from pathlib import Path

import torch

import catalog

CAPTIONS, BATCH = 5, 250


def megabytes(field):
    # Not getrusage, whose peak starts at that of the parent process.
    kibibytes = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) * 1024 / 1e6


def main(images, dimensions):
    generator = torch.Generator().manual_seed(0)
    rows = torch.arange(BATCH).repeat_interleave(CAPTIONS)
    evaluator = catalog.build_evaluator("demo_val")
    before = megabytes("VmRSS")
    for index in torch.arange(images).split(BATCH):
        image = torch.randn(BATCH, dimensions, generator=generator)
        text = image[rows] + 5 * torch.randn(len(rows), dimensions, generator=generator)
        inputs = {"index": index, "image_id": index, "image_key": index, "caption_rows": rows}
        evaluator.process(inputs, {"image_embeds": image, "text_embeds": text})
    start = time.perf_counter()
    metrics = evaluator.evaluate()
    embeddings = images * (1 + CAPTIONS) * dimensions * 4 / 1e6
    report = {
        "seconds": time.perf_counter() - start,
        "embeddings_mb": embeddings,
        "beyond_mb": megabytes("VmHWM") - before - embeddings,
    }
    print(json.dumps(report | metrics))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
