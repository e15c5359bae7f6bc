"""A translation Transformer as a folder that CTranslate2 opens."""
