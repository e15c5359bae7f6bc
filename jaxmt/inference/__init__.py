"""What inference has in common across tasks: options, batching, results, n-best lists, reranking.

Nothing in this package imports JAX.
"""
