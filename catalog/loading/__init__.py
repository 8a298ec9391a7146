"""Order, sharding, prefetching, device transfer and state."""

from catalog.loading.loader import Loader

__all__ = ["Loader"]
