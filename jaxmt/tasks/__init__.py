"""One package for each task, behind the protocol in `task.py`, and what the tasks share."""
