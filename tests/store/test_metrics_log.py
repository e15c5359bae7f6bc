import struct

import pytest
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event

from jaxmt.store import metrics_log


def scalars(folder):
    """A record is its length, a checksum, the event, and another checksum."""
    (path,) = folder.glob("events.out.tfevents.*")
    content, found = path.read_bytes(), []
    while content:
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return found


def test_events_follow_the_metrics_and_a_resumed_run_shows_no_step_twice(tmp_path):
    path = tmp_path / "metrics.jsonl"
    first = metrics_log.MetricsLog(path, 0)
    for line in {"step": 1, "loss": 3.0}, {"step": 1, "dev_bleu": 20.0}, {"step": 2, "loss": 9.0}:
        first.add(line)
    assert len(scalars(tmp_path / "tensorboard")) == 3
    first.close()
    second = metrics_log.MetricsLog(path, 1)
    second.add({"step": 2, "loss": 2.5})
    second.close()
    expected = [(1, "train/loss", 3.0), (1, "dev/bleu", 20.0), (2, "train/loss", 2.5)]
    assert scalars(tmp_path / "tensorboard") == expected


def test_the_bytes_are_those_that_tensorboardx_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_log.time, "time", lambda: 12.5)
    figures = {"loss": 0.1, "skipped_updates": 2, "long" * 40: 1e300, "größe": -0.0}
    steps = 1, 127, 128, 10**10
    metrics_log.EventFile(tmp_path / "ours", [{"step": x} | figures for x in steps]).close()
    values = [{"tag": f"train/{key}", "simple_value": x} for key, x in figures.items()]
    writer = RecordWriter(str(tmp_path / "theirs"))
    writer.write(Event(wall_time=12.5, file_version="brain.Event:2").SerializeToString())
    for step in steps:
        event = Event(wall_time=12.5, step=step, summary={"value": values})
        writer.write(event.SerializeToString())
    writer.close()
    (ours,) = (tmp_path / "ours").iterdir()
    assert ours.read_bytes() == (tmp_path / "theirs").read_bytes()


def test_a_full_disk_names_the_file(tmp_path):
    path = tmp_path / "metrics.jsonl"
    log = metrics_log.MetricsLog(path, 0)
    path.unlink()
    path.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left.*metrics.jsonl"):
        log.add({"step": 1, "loss": 3.0})
    log.close()
