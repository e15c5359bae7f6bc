from jaxmt.text.file_formats import TABLE_FORMATS  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import FORMATS_READ  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import Markup  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import table_format  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import check_extension as check_is_read  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import unsupported_format as not_read  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import may_be_markup  # moved  # noqa  # fmt: skip
from jaxmt.text.file_formats import recognize_markup as recognize  # moved  # noqa  # fmt: skip
