"""Remote roots: a URL is mirrored into the cache, so that readers see only local paths."""
