"""Decompositions: layers that a format lacks, written in terms of others. They know no format."""
