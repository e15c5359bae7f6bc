"""The columns and tables that each task adds to a report."""
