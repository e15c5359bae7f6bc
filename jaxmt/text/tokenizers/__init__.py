"""Tokenizers, which turn a line of text into ids and back. Every one extends
`words.WordTokenizer`."""
