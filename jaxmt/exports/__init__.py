"""Writing a trained model as a folder for inference: for jaxmt, CTranslate2 or transformers."""
