"""Passes: rewrites of a network, and the rewriter, matcher and evaluator that they share."""
