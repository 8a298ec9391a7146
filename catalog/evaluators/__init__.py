"""Evaluators turn a model's outputs into metrics. Each family of metrics has one module."""
