"""Differential privacy: clipping, noise, accounting, and the plan that ties them together."""
