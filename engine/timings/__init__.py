"""Timings as data, whoever took them: profiles, their statistics, and other runtimes' files."""
