"""Evaluators turn a model's outputs into metrics. One file a metric family."""
