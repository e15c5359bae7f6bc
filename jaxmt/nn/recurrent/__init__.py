"""Cells, and the pieces of a recurrent decoder."""
