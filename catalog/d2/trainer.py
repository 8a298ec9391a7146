"""detectron2's DefaultTrainer, with loader, mapper and evaluator picked by the entry's tag."""

import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, defaults
from detectron2.evaluation import DatasetEvaluator, print_csv_format
from detectron2.utils import comm
from torch import nn

from catalog.d2.config import loader_options, node_of, options_in
from catalog.d2.factories import build_test_loader, build_train_loader
from catalog.errors import ConfigError
from catalog.evaluation import build_evaluator, run_evaluation
from catalog.evaluators.ranks import Ranks
from catalog.loading import Loader
from catalog.registry.access import metadata
from catalog.registry.layering import is_ours

# Below detectron2's logger, which is the one that its scripts set up.
_log = logging.getLogger("detectron2.catalog")


class CatalogTrainer(DefaultTrainer):
    """Its checkpoints hold the loader's state. Splits of others get detectron2's own loaders."""

    def __init__(self, cfg: CfgNode) -> None:
        self.check_datasets(cfg)
        with _ddp_for(cfg.MODEL.DEVICE):
            super().__init__(cfg)
        if isinstance(self.data_loader, Loader):
            self.checkpointer.add_checkpointable("data_loader", self.data_loader)
        # detectron2 0.6 forgets the optimizer and AMP's loss scale. Later versions save both.
        if "state_dict" not in vars(DefaultTrainer):
            self.checkpointer.add_checkpointable("stepper", self._trainer)

    def train(self) -> Any:
        try:
            return super().train()
        finally:
            if isinstance(self.data_loader, Loader):
                self.data_loader.close()

    @classmethod
    def check_datasets(cls, cfg: CfgNode) -> None:
        """Find now what would otherwise end the run at its first evaluation."""
        _names(cfg, "TRAIN")
        for name in filter(is_ours, _names(cfg, "TEST")):
            cls.build_test_loader(cfg, name)
            cls.build_evaluator(cfg, name)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        names = _names(cfg, "TRAIN")
        if not any(map(is_ours, names)):
            return super().build_train_loader(cfg)
        if theirs := [name for name in names if not is_ours(name)]:
            raise ConfigError(
                f"DATASETS.TRAIN mixes catalog's splits with {', '.join(theirs)}, whose records "
                "need another mapper. Train on one kind, or override build_train_loader."
            )
        options = loader_options(cfg, train=True)
        return build_train_loader(names, total_batch_size=cfg.SOLVER.IMS_PER_BATCH, **options)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        if not is_ours(dataset_name):
            return super().build_test_loader(cfg, dataset_name)
        return build_test_loader(dataset_name, **loader_options(cfg, train=False))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> Any:
        if not is_ours(dataset_name):
            return super().build_evaluator(cfg, dataset_name)
        folder = Path(cfg.OUTPUT_DIR, "inference", dataset_name)
        return build_evaluator(
            dataset_name, output_dir=folder, **options_in(node_of(cfg).EVALUATOR)
        )

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> Any:
        """As DefaultTrainer's, but on our splits a failure of one rank reaches all the others."""
        names = _names(cfg, "TEST")
        if evaluators is None:
            evaluators = [None] * len(names)
        elif isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        if len(evaluators) != len(names):
            raise ConfigError(
                f"DATASETS.TEST has {len(names)} names, for {len(evaluators)} evaluators. "
                "Give one for each."
            )
        results = OrderedDict()
        for name, evaluator in zip(names, evaluators, strict=True):
            if is_ours(name):
                results[name] = cls._test_ours(cfg, model, name, evaluator)
            else:
                only = cfg.clone()
                only.defrost()
                only.DATASETS.TEST = (name,)
                results[name] = super().test(only, model, evaluator and [evaluator])
        return results[names[0]] if len(results) == 1 else results

    @classmethod
    def _test_ours(cls, cfg: CfgNode, model: nn.Module, name: str, evaluator: Any) -> Any:
        ranks = Ranks(name)
        with ranks.together():
            loader = cls.build_test_loader(cfg, name)
            evaluator = evaluator or cls.build_evaluator(cfg, name)
        metrics = run_evaluation(name, model, loader, evaluator, ranks)
        if not comm.is_main_process():
            return {}
        _log.info("Evaluation results for %s in csv format:", name)
        print_csv_format(metrics)
        return metrics


def _names(cfg: CfgNode, key: str) -> list[str]:
    names = cfg.DATASETS[key]
    if isinstance(names, str):
        raise ConfigError(f'DATASETS.{key} is a string. Write ("{names}",), with the comma.')
    for name in names:
        metadata(name)  # Refuses a mistyped name.
    return list(names)


@contextmanager
def _ddp_for(device: str) -> Iterator[None]:
    """DefaultTrainer always names a GPU to DistributedDataParallel, and offers no hook."""
    original = defaults.create_ddp_model
    if device == "cpu":
        defaults.create_ddp_model = partial(original, device_ids=None)
    try:
        yield
    finally:
        defaults.create_ddp_model = original
