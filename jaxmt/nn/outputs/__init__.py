"""Output layers: from a decoder's features to probabilities."""
