"""Fitting a network to a budget: a search over input size, stride, pruning and quantization."""

from atrous.engine.search.costs import Cost, FitLimits, Share
from atrous.engine.search.results import Candidate, Fit
from atrous.engine.search.search import FitSearch

__all__ = ["Candidate", "Cost", "Fit", "FitLimits", "FitSearch", "Share"]
