"""pycocoevalcap's metrics, on captions that are already tokenised."""

import shutil
import subprocess
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

from catalog.errors import CatalogError, ConfigError
from catalog.extras import import_extra

#: For each image, its captions as words joined by spaces.
Texts = dict[str, list[str]]
#: From the references and the predictions to named scores.
Metric = Callable[[Texts, Texts], dict[str, float]]


def choose_metrics(*, meteor: bool, spice: bool) -> list[Metric]:
    """Raises now if a metric cannot run, and not after the model has written every caption."""
    metrics: list[Metric] = [partial(_bleu, _load("bleu"))]
    if meteor:
        _require_java("METEOR")
        metrics.append(partial(_meteor, _load("meteor")))
    metrics += [partial(_rouge, _load("rouge")), partial(_cider, _load("cider"))]
    if spice:
        _require_java("SPICE")
        _require_parser(module := _load("spice"))
        metrics.append(partial(_spice, module))
    return metrics


def _load(name: str) -> ModuleType:
    return import_extra(
        f"pycocoevalcap.{name}.{name}", extra="captioning", purpose="The captioning evaluator"
    )


def _require_java(metric: str) -> None:
    if shutil.which("java") is None:
        raise ConfigError(
            f'{metric} needs Java, but there is no "java" on the PATH. Install a Java runtime, '
            f"or leave out {metric.lower()}=True: BLEU, ROUGE-L and CIDEr need none."
        )


def _require_parser(spice: ModuleType) -> None:
    """pycocoevalcap would download it unasked."""
    folder = Path(str(spice.__file__)).with_name("lib")
    if not any(folder.glob("stanford-corenlp-*-models.jar")):
        raise ConfigError(
            f"SPICE needs Stanford CoreNLP, which is not in {folder}. Download it with: "
            "python -m pycocoevalcap.spice.get_stanford_models"
        )


def _bleu(module: ModuleType, references: Texts, predictions: Texts) -> dict[str, float]:
    scores, _ = module.Bleu(4).compute_score(references, predictions, verbose=0)
    return {f"Bleu_{n}": float(score) for n, score in enumerate(scores, 1)}


def _rouge(module: ModuleType, references: Texts, predictions: Texts) -> dict[str, float]:
    return {"ROUGE_L": float(module.Rouge().compute_score(references, predictions)[0])}


def _cider(module: ModuleType, references: Texts, predictions: Texts) -> dict[str, float]:
    return {"CIDEr": float(module.Cider().compute_score(references, predictions)[0])}


def _meteor(module: ModuleType, references: Texts, predictions: Texts) -> dict[str, float]:
    scorer = module.Meteor()
    try:
        return {"METEOR": float(scorer.compute_score(references, predictions)[0])}
    except (OSError, ValueError) as error:
        # It fails with its lock held, and its destructor would wait for that lock forever.
        scorer.lock = threading.Lock()
        scorer.meteor_p.kill()
        said = scorer.meteor_p.communicate()[1].decode(errors="replace").strip()
        raise CatalogError(
            f"METEOR's Java process failed. Check that Java runs with 2 GB of memory.\n{said}"
        ) from error


def _spice(module: ModuleType, references: Texts, predictions: Texts) -> dict[str, float]:
    try:
        return {"SPICE": float(module.Spice().compute_score(references, predictions)[0])}
    except (OSError, subprocess.CalledProcessError) as error:
        raise CatalogError(
            f"SPICE failed: {error}\nIt needs 8 GB of memory and the right to write into "
            "pycocoevalcap's folder. If it has both, try Java 8."
        ) from error
