"""Views and pages of one run."""
