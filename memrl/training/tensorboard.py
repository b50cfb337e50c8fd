"""Encode TensorBoard events as bytes, so that they are flushed and truncated like the other logs."""

import io
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

EVENT_FILE_PATTERN = "tensorboard/events.out.tfevents.*.memrl"


def make_event_file_name(steps: int) -> str:
    """Each start gets a new file, because a running TensorBoard never rereads a part of a file."""
    return EVENT_FILE_PATTERN.replace("*", f"{int(time.time())}.{steps:012d}")


def encode_session_start(steps: int) -> bytes:
    """Return the first events of a file, which make a reader discard the events after `steps`."""
    session_start = SessionLog(status=SessionLog.START)
    return _encode_event(file_version="brain.Event:2") + _encode_event(
        step=steps + 1, session_log=session_start
    )


def encode_scalars(steps: int, values: dict[str, float]) -> bytes:
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
    return _encode_event(step=steps, summary=summary)


def _encode_event(**fields: Any) -> bytes:
    buffer = io.BytesIO()
    RecordWriter(buffer).write(Event(wall_time=time.time(), **fields).SerializeToString())
    return buffer.getvalue()
