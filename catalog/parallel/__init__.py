"""Thread and process pools, retries, and the ranks of torch.distributed."""
