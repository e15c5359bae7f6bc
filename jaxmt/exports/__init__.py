"""Writing a trained model as a folder for inference."""
