from jaxmt.metrics.reranking import expected_chrf as expected_chrf  # moved
