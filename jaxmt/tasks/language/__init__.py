"""Language modelling, neural and count-based."""
