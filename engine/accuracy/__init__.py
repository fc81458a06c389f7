"""Accuracy: the values that a network computes, and how far two sets of them differ."""
