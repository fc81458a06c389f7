"""Pruning: what can go (``options``), what should (``budget``), and doing it (``pruner``)."""
