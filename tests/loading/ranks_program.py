"""What each rank of test_ranks.py runs, under torchrun. It reports into the working directory."""

import json
import os
import time
from itertools import islice
from pathlib import Path

import pyarrow as pa
import torch
import torch.distributed as dist
from accelerate import Accelerator

import catalog

ranks = int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo")
report = {}


@catalog.register_format("slow")
def slow(source):
    Path(f"built by {os.getpid()} of {ranks}").touch()
    time.sleep(0.5)
    return pa.table({"caption": [source.split]})


def summary(batches):
    return [
        [*zip(b["index"].tolist(), b["image"].sum(dim=(1, 2, 3)).tolist(), strict=True)]
        for b in batches
    ]


def loader():
    return catalog.build_loader("mix", batch_size=6 // ranks, recipe="random_resized_crop", size=8)


def model(batch):
    """Embeds by content alone, and so equally in any batch."""
    texts = batch["tokens"]["input_ids"][:, 1:13] % 7 - 3.1
    return {"image_embeds": batch["image"].flatten(1) - 100.5, "text_embeds": texts}


catalog.register("slow", source={"format": "slow", "split": str(ranks)})
dist.barrier()
report["cached"] = catalog.get("slow")[0]["captions"]

catalog.register("some", subset={"of": "demo_val", "first": 27})
catalog.register("mix", mix={"some": 1, "demo_val": 2}, role="train")
training = loader()
report["first"] = summary(islice(training, 3))
if dist.get_rank() == 0:
    torch.save(training.state_dict(), f"state of {ranks}.pt")
report["rest"] = summary(islice(training, 3))
if ranks == 3:
    resumed = loader()
    resumed.load_state_dict(torch.load("state of 2.pt"))
    report["resumed"] = summary(islice(resumed, 3))

report["metrics"] = catalog.evaluate("some", model, batch_size=4, size=2)
accelerator = Accelerator(cpu=True)
report["accelerated"] = summary(islice(accelerator.prepare(loader()), 3))
report["accelerate's ranks"] = accelerator.num_processes
Path(f"{dist.get_rank()} of {ranks}.json").write_text(json.dumps(report))
dist.destroy_process_group()
