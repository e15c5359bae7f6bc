"""Generated corpora, which are the same on every machine. No source occurs in two splits of one."""
