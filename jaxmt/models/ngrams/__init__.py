"""Count-based n-gram language models, and their ARPA files. No JAX.

A stream is a 1-D array of each line's ids followed by EOS. It holds no PAD or BOS: a model
restarts at each line with one BOS of its own.
"""
