"""The named corpora, and fetching them."""
