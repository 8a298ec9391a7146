"""The CATALOG node of a yacs configuration."""

from typing import Any

from detectron2.config import CfgNode

from catalog.config.typed import plain


def add_catalog_config(cfg: CfgNode) -> CfgNode:
    """Add our defaults to `cfg`, before any file is merged into it, and return it."""
    cfg.CATALOG = _defaults()
    return cfg


def loader_options(cfg: CfgNode, *, train: bool) -> dict[str, Any]:
    """The arguments of `build_loader` that `cfg` decides. It need not have our node."""
    node = node_of(cfg)
    options = {
        "device": cfg.MODEL.DEVICE,
        "decode": node.DECODE,
        "collate": node.COLLATE,
        "workers": cfg.DATALOADER.NUM_WORKERS,
        "worker_type": node.WORKER_TYPE,
        "mapper": options_in(node.MAPPER),
    }
    if train:
        # detectron2's -1 asks for a seed from the clock, on which the ranks would not agree.
        return options | {"seed": max(cfg.SEED, 0), "max_bad": node.MAX_BAD}
    return options | {"batch_size": node.TEST_BATCH_SIZE}


def node_of(cfg: CfgNode) -> CfgNode:
    return cfg.get("CATALOG") or _defaults()


def options_in(node: CfgNode) -> dict[str, Any]:
    """yacs configurations are written in capitals, and our options are not."""
    return {key.lower(): plain(value) for key, value in node.items()}


def _defaults() -> CfgNode:
    node = CfgNode()
    node.COLLATE = False  # detectron2's models take lists of dicts.
    node.DECODE = "auto"
    node.WORKER_TYPE = "thread"
    node.MAX_BAD = 0
    node.TEST_BATCH_SIZE = 64
    node.MAPPER = CfgNode(new_allowed=True)
    node.EVALUATOR = CfgNode(new_allowed=True)
    return node
