"""Beam search and sampling over a step function, independent of any model."""
