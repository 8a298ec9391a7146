"""Models that fit our batches and evaluators. `catalog.models` exports them."""
