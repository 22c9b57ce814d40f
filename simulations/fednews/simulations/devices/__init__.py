"""Thousands of simulated devices in one process, batched into tensors."""
