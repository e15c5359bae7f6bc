"""From a config to a model: assembly, pretrained converters and n-grams."""
