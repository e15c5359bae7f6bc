from jaxmt.data.corpora import toy as toy  # moved
