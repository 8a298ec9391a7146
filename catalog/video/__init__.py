"""Video as a sequence of precomputed features, and its attention to text."""

from catalog.video.masks import attention_masks

__all__ = ["attention_masks"]
