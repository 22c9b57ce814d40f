"""Invented logs in MIND's format, and invented catalogues, for trying fednews without real data."""

from fednews.simulations.generator.catalogue import recent_articles
from fednews.simulations.generator.logs import demo_data, generate

__all__ = ["demo_data", "generate", "recent_articles"]
