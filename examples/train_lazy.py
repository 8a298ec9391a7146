"""Train with detectron2 from a LazyConfig.

python examples/train_lazy.py --config-file examples/lazy_config.py [--resume] [key=value ...]
"""

from argparse import Namespace

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, instantiate
from detectron2.engine import (
    SimpleTrainer,
    default_argument_parser,
    default_setup,
    default_writers,
    hooks,
)
from detectron2.evaluation import inference_on_dataset, print_csv_format
from detectron2.utils import comm
from torch.nn.parallel import DistributedDataParallel

from catalog.d2 import launch


def main(args: Namespace) -> None:
    cfg = LazyConfig.apply_overrides(LazyConfig.load(args.config_file), args.opts)
    default_setup(cfg, args)
    # Build these first, so that a mistyped name or missing file fails before training starts.
    test_loader = instantiate(cfg.dataloader.test)
    evaluator = instantiate(cfg.dataloader.evaluator)
    model = instantiate(cfg.model).to(cfg.train.device)
    cfg.optimizer.params = model.parameters()
    optimizer = instantiate(cfg.optimizer)
    loader = instantiate(cfg.dataloader.train)

    wrapped = DistributedDataParallel(model) if comm.get_world_size() > 1 else model
    trainer = SimpleTrainer(wrapped, loader, optimizer)
    # The loader is saved and restored like any other part of the training.
    folder = cfg.train.output_dir
    checkpointer = DetectionCheckpointer(model, folder, trainer=trainer, data_loader=loader)
    if comm.is_main_process():
        saving = hooks.PeriodicCheckpointer(checkpointer, cfg.train.save_every)
        writing = hooks.PeriodicWriter(default_writers(folder, cfg.train.max_iter), period=50)
        trainer.register_hooks([saving, writing])
    resumed = checkpointer.resume_or_load("", resume=args.resume)
    with loader:
        trainer.train(resumed.get("iteration", -1) + 1, cfg.train.max_iter)
    print_csv_format(inference_on_dataset(model, test_loader, evaluator))


if __name__ == "__main__":
    launch(main, default_argument_parser().parse_args())
