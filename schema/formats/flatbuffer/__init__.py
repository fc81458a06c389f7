"""A small FlatBuffers codec that an ``.fbs`` text drives, and that trusts no byte it reads.

A table is a dict with an entry for each field. An enumeration's value is its name, or its number
if the schema has none for it. Strings are bytes, and structs and vectors are tuples, except that
a vector marked ``bulk`` is a NumPy array.
"""
