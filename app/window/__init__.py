"""The main window, and the commands behind its menus."""
