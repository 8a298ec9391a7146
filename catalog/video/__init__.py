"""Precomputed video features, and the attention masks of joint video and text sequences."""

from catalog.video.masks import attention_masks

__all__ = ["attention_masks"]
