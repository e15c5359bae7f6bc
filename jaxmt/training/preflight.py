from jaxmt.store.provenance import KEPT_DECODING  # moved  # noqa
from jaxmt.training.new_run import check_new, check_parent  # moved  # noqa
from jaxmt.training.next_action import check_data  # moved  # noqa


def has_work_left(run, config, data, retry=False):  # type: ignore  # to delete
    from jaxmt.tasks.checks import settled
    from jaxmt.training.next_action import Action, next_action

    action = next_action(run, settled(config, run), data, retry).action
    if action is Action.RESTART:
        run.checkpoints.find("latest")
    return action is not Action.NOTHING


def only_scores(run, config):  # type: ignore  # to delete
    return bool(run.finished_result()) and not any(x.is_length for x in run.conflicts_with(config))
