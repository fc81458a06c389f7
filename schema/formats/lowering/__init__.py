"""Equivalents for layers that a format has no form for. They know no format themselves.

A rewrite takes a ``Site``, adds layers, and returns the tensors that replace the layer's outputs.
A writer's rule picks the rewrite for each layer, and ``site.lower`` applies it until none is left.
"""
