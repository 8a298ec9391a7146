"""Train a small dual encoder on demo_train, in plain PyTorch. Run it again to resume.

python examples/train.py
torchrun --nproc-per-node 2 examples/train.py
"""

import argparse
import os
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import catalog
from catalog.models import SmallDualEncoder

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--checkpoint", type=Path, default=Path("output/train.pt"))
args = parser.parse_args()

rank = int(os.environ.get("RANK", 0))
ranks = int(os.environ.get("WORLD_SIZE", 1))
device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
if ranks > 1:
    dist.init_process_group("gloo" if device == "cpu" else "nccl")

torch.manual_seed(0)
model = SmallDualEncoder().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.002)
mapper = {"size": 48, "max_length": 24}
# The loader asks torch.distributed for its rank, so it needs no sampler.
loader = catalog.build_loader(
    "demo_train", batch_size=60 // ranks, device=device, infinite=True, workers=1, mapper=mapper
)

parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
done = 0
if args.checkpoint.exists():
    saved = torch.load(args.checkpoint, map_location=device)
    done = saved["step"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])

wrapped = DistributedDataParallel(model) if ranks > 1 else model
for step, batch in enumerate(islice(loader, max(args.steps - done, 0)), done + 1):
    loss = wrapped(batch)["loss_contrastive"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and (step % 100 == 0 or step == args.steps):
        print(f"step {step}: loss {loss.item():.3f}")
        args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states | {"step": step}, args.checkpoint)

metrics = catalog.evaluate("demo_val", model, mapper=mapper)
if rank == 0:
    print(metrics)
if ranks > 1:
    dist.destroy_process_group()
