"""Decodes, crops, resizes, augments and normalises images. Start reading at `pipeline.py`."""
