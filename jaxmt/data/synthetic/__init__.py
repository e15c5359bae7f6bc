"""Generated corpora for the applications. No source occurs in two splits of a corpus."""
