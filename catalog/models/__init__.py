"""Models that fit our batches and evaluators. One file a kind of model."""

from catalog.models.classifier import Classifier, ZeroShotClassifier
from catalog.models.dual_encoder import DualEncoder
from catalog.models.small import SmallDualEncoder

__all__ = ["Classifier", "DualEncoder", "SmallDualEncoder", "ZeroShotClassifier"]
