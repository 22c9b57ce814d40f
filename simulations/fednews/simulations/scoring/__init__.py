"""Scoring a log with a model, and measuring how good the scores are."""
