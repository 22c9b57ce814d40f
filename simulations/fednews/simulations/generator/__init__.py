"""Invented logs in MIND's format, for trying fednews without real data."""

from fednews.simulations.generator.logs import demo_data, generate

__all__ = ["demo_data", "generate"]
