"""Changing how callers give a network its inputs and take its outputs, but not what they mean."""
