"""Sending entries to Weights & Biases. Only the sender's process imports this module."""

from collections.abc import Callable

import wandb

from jaxmt.tracking.entries import Entry, State

_EXIT_CODES = {
    State.DONE: 0,
    State.PRUNED: 0,
    State.DIVERGED: 1,
    State.FAILED: 1,
    State.STOPPED: 255,
}
_MAX_GROUP, _MAX_JOB_TYPE = 128, 64  # characters


class WandbClient:
    """A `Client` for the server, account and mode that W&B's own variables and files name."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._open_runs: dict[str, wandb.Run] = {}
        settings = wandb.setup(_private_settings()).settings
        self._is_online = settings.mode not in ("offline", "dryrun", "disabled")
        place = settings.base_url if self._is_online else settings.mode
        self.destination = f"wandb {place} {settings.entity} {project}"

    def send(
        self, entry_id: str, entry: Entry, last_step_sent: int, on_progress: Callable[[], None]
    ) -> None:
        """See `Client.send`. W&B uploads in the background, and only `finish` waits for that."""
        if entry_id not in self._open_runs:
            self._open_runs[entry_id] = self._open(entry_id, entry)
        run = self._open_runs[entry_id]
        on_progress()
        run.config.update(entry.settings, allow_val_change=True)
        # Online, a resumed run's next step follows the last one that the server has.
        last_step = max(run.step - 1, -1 if self._is_online else last_step_sent)
        for step, numbers in entry.history_after(last_step).items():
            run.log(numbers, step=step, commit=True)
            on_progress()
        run.summary.update({**entry.scores, "status": entry.state.value, "reason": entry.reason})
        if entry.state is not State.RUNNING:
            self._open_runs.pop(entry_id).finish(_EXIT_CODES[entry.state])

    def _open(self, entry_id: str, entry: Entry) -> wandb.Run:
        """Create or resume the W&B run. Its job type is the row, by which W&B averages seeds."""
        labels = entry.labels
        job_type = f"search {labels.row}" if labels.is_search else labels.row
        return wandb.init(
            project=self._project,
            id=entry_id,
            name=labels.name,
            group=labels.group[:_MAX_GROUP] or None,
            job_type=job_type[:_MAX_JOB_TYPE] or None,
            config={"row": labels.row} if labels.row else None,
            resume="allow",
            reinit="create_new",
            settings=_private_settings(),
        )


def _private_settings() -> wandb.Settings:
    """Return settings with which W&B collects nothing itself. It would otherwise send paths, the
    host's name and the state of the working directory, and measure the sender, not the trainer."""
    return wandb.Settings(
        host="",
        program="jaxmt",
        console="off",
        silent=True,
        save_code=False,
        disable_code=True,
        disable_git=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
