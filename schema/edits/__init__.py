"""Edits: functions from a network to a network."""
