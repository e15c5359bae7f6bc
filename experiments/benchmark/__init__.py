"""jaxmt beside a peer on the w1 workload. docs/performance.md has the method and figures."""
