from jaxmt.reports.report import Report as Report  # moved
from jaxmt.reports.report import refresh as refresh  # moved
from jaxmt.reports.report import report as report  # moved
from jaxmt.reports.report import report_folder as report_folder  # moved
from jaxmt.reports.report import write_report as write_report  # moved
