"""Copying runs' metrics, settings and scores from their folders to Weights & Biases or MLflow."""
