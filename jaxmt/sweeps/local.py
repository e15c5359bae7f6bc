"""The local executor: a worker for each slot, which takes one trial after another."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from jaxmt.runtime import signals
from jaxmt.sweeps import outcomes
from jaxmt.sweeps.slots import Slot
from jaxmt.sweeps.trials import Trial
from jaxmt.sweeps.workers import Worker

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_trials(
    groups: Sequence[Sequence[Trial]], slots: Sequence[Slot], cancelled: Callable[[], bool] = bool
) -> None:
    """Each group is one job. Every trial ends with a result, whatever happens to the others.
    On a stop signal, or once `cancelled`, the workers save and end before this raises."""
    total, done, stopping = sum(map(len, groups)), 0, False
    places = collections.Counter(slot.name for slot in slots)
    named = (name + (f" ({count} at once)" if count > 1 else "") for name, count in places.items())
    log.info("Running %d trial%s on: %s", total, "s" if total != 1 else "", "; ".join(named))
    news = threading.Event()
    workers = [Worker(slot, news) for slot in slots]
    waiting, free = collections.deque(groups), list(workers)
    bar = tqdm(total=total, unit="trial", smoothing=0, disable=None)
    with signals.deferred() as stops, bar:
        try:
            while waiting or len(free) < len(workers):
                while waiting and free:
                    free.pop().take(waiting.popleft())
                for worker in free:
                    worker.close()
                news.wait(POLL_SECONDS)
                news.clear()
                ended = {x: x.exit_code() for x in workers if x not in free and not x.is_busy()}
                if any(code is not None for code in ended.values()):
                    # A cluster signals this process and its workers alike, in any order.
                    time.sleep(POLL_SECONDS)
                if not stopping and (stopping := bool(stops) or cancelled()):
                    log.info("Stopping: the running trials save first")
                    waiting.clear()
                    for worker in workers:
                        worker.stop()
                for worker, code in ended.items():
                    free.append(worker)
                    for trial in () if stopping or worker.slot.rank else worker.group:
                        done += 1
                        path = worker.log_path
                        outcomes.record_if_lost(trial, outcomes.cause(code or 0, path))
                        log.info("[%d/%d] %s", done, total, outcomes.describe(trial, path))
                        bar.update()
        except Exception:
            for worker in workers:
                worker.stop()
            while any(worker.is_busy() for worker in workers):
                time.sleep(POLL_SECONDS)
            raise
        finally:
            for worker in workers:
                worker.close()
    if stopping:
        raise signals.Stopped
