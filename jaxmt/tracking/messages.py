"""The messages between a command and the process that sends its runs to a tracker."""

import dataclasses

END = b"end\n"  # asks the sender to send the rest and exit, as the end of its input does


@dataclasses.dataclass(frozen=True)
class Job:
    """What a sender is to send. It gets this as JSON on its command line."""

    service: str
    project: str
    group: str
    timeout_seconds: int
    runs: list[str]  # the paths of run folders
    sweep: str = ""  # the path of a sweep, all of whose trials are sent too
    ended_only: bool = False  # If true, a run is sent only once it has a result.


@dataclasses.dataclass(frozen=True)
class News:
    """One line of a sender's output, as JSON."""

    problem: str = ""
    is_complete: bool = False  # The sender has sent everything, and is about to exit.
