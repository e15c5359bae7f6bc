from jaxmt.reports.pages import MOST_BRIEF as MOST_BRIEF  # moved
