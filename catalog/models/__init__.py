"""Published models, adapted to our batches and evaluators. One file a kind of model."""

from catalog.models.dual_encoder import DualEncoder

__all__ = ["DualEncoder"]
