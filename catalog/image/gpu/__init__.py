"""Decoding and resizing on the device. All of it also runs on CPU tensors, for the tests."""
