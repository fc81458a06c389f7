"""Timing, comparison, reports and imported profiles."""
