"""The main window, and the actions behind its menus."""
