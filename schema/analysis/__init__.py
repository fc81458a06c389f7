"""Analyses: facts derived from a network, which they leave unchanged."""
