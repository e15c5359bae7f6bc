"""Reading pairs from tables: TSV, CSV, JSON, Parquet and TMX files."""
