"""Reading recordings, pictures and feature grids as arrays."""
