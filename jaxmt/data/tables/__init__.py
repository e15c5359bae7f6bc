"""Reading pairs from tables: TSV, CSV, JSON, Parquet and TMX files."""

from jaxmt.text.file_formats import TABLE_FORMATS as FORMATS  # moved  # noqa  # fmt: skip
from jaxmt.data.tables.locate import matching_files as files_of  # moved  # noqa  # fmt: skip
from jaxmt.data.tables.locate import from_table  # moved  # noqa  # fmt: skip
from jaxmt.data.tables.readers import Form  # moved  # noqa  # fmt: skip
