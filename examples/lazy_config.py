"""A LazyConfig that trains a small dual encoder on demo_train. train_lazy.py runs it."""

import torch
from detectron2.config import LazyCall as L
from omegaconf import OmegaConf

import catalog
from catalog.d2 import build_test_loader, build_train_loader
from catalog.models import SmallDualEncoder

train = OmegaConf.create(
    {"output_dir": "output/lazy", "device": "cpu", "seed": 0, "max_iter": 500, "save_every": 100}
)

dataloader = OmegaConf.create()
dataloader.train = L(build_train_loader)(
    names=["demo_train"],
    total_batch_size=60,
    device="${train.device}",
    seed="${train.seed}",
    workers=1,
    mapper={"size": [48, 48], "max_length": 24},
)
dataloader.test = L(build_test_loader)(
    name="demo_val", device="${train.device}", mapper="${..train.mapper}"
)
dataloader.evaluator = L(catalog.build_evaluator)(name="${..test.name}")

model = L(SmallDualEncoder)()
optimizer = L(torch.optim.AdamW)(lr=0.002)
