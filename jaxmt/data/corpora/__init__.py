"""The corpora that data.corpus can name, and downloading them."""
