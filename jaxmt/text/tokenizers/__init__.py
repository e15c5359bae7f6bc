"""Tokenizers: from a line of text to ids, and back."""
