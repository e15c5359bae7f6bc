"""The corpora that data.corpus can name: downloaded, supplied by the user, or generated.

In a generated corpus, no source occurs in two splits.
"""
