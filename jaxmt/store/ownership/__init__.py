"""Which files are jaxmt's own, so that no command deletes or replaces any other.

- `names` lists what a run, a sweep, a report and an export own, and recognises their folders.
- `claims` checks a folder before a run, a sweep or a report takes it.
- `outputs` checks a path that the user has named as an output.
- `written` records the files whose names alone do not prove that jaxmt wrote them.
"""
