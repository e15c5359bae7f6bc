"""Matplotlib figures. They never touch pyplot, so they need no display."""
