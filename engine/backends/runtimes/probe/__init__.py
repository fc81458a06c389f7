"""The probe: a few scripts that time a model in its runtime, on a board or in a child process.

``connection`` and ``model`` are this machine's side. ``server``, ``worker``, ``system`` and
``litert_profiler`` are sent over, with ``sessions``, and so keep to what Python 3.8 has.
"""
