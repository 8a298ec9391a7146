"""Starts a detectron2 program under torchrun, or else under detectron2's own launcher."""

import os
from argparse import Namespace
from collections.abc import Callable

import torch
import torch.distributed as dist
from detectron2 import engine
from detectron2.utils import comm


def launch(main: Callable[[Namespace], object], args: Namespace) -> None:
    """Run `main(args)` on every rank. `args` comes from `default_argument_parser`.

    detectron2's launcher insists on CUDA; torchrun also runs several ranks on the CPU.
    """
    # Clusters set WORLD_SIZE too, for launchers such as detectron2's own.
    if not dist.is_torchelastic_launched():
        machines = args.num_machines, args.machine_rank, args.dist_url
        engine.launch(main, args.num_gpus, *machines, args=(args,))
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    # detectron2 asks this group for the local rank, and only its own launcher sets it.
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(int(os.environ["LOCAL_WORLD_SIZE"]))
    main(args)
    dist.destroy_process_group()
