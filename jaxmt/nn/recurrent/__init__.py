"""Recurrent cells, their cuDNN version, and a recurrent decoder's readouts."""
