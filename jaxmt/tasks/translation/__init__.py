"""Encoder-decoders: translation, and the applications that have other sources or targets."""
