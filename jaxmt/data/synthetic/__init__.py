"""Generated corpora for the applications. No two splits of one share a source."""
