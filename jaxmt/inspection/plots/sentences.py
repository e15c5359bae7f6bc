from jaxmt.inspection.plots.attention import heat_maps as attention  # moved  # noqa
