"""Adapters for other frameworks: detectron2's trainers, and published models."""
