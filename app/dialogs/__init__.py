"""Dialogs. None blocks: each calls back, so no event loop ever runs inside another."""
