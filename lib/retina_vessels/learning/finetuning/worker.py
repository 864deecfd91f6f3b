"""The retraining process: reads a `FineTuneRequest` from stdin, and writes JSON lines to stdout.

A line holds `result` (a `ModelVersion`), `error` (a message), or else changed fields of the `Job`.
"""

import json
import os
import signal
import sys
import threading
import time
from typing import Any

from retina_vessels.errors import RetinaVesselsError
from retina_vessels.learning.finetuning.request import FineTuneRequest
from retina_vessels.utils.files import DISK_FULL_ERRNOS
from retina_vessels.utils.process_setup import import_monai_without_extras

NICENESS = 15
HEARTBEAT_INTERVAL_SECONDS = 0.2
_stdout_lock = threading.Lock()


def main() -> None:
    """Run one job at low priority."""
    # Ctrl+C is sent to the whole process group, and the parent handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    # OpenMP threads that spin while the server occupies a core make a step six times as slow.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    request = FineTuneRequest.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    import_monai_without_extras()
    from retina_vessels.learning.finetuning.pipeline import FineTuningPipeline

    try:
        version = FineTuningPipeline(request, _send_message).run()
        _send_message(result=version.model_dump(mode="json"))
    except RetinaVesselsError as error:
        _send_message(error=str(error))
    except OSError as error:
        _send_message(error="the disk is full" if error.errno in DISK_FULL_ERRNOS else str(error))
    except MemoryError:
        _send_message(error="there is not enough memory")


def _exit_with_parent() -> None:
    """Send heartbeats until a write fails, which happens once the parent has ended in any way.

    A blocking read of stdin would be simpler, but on Windows it hangs the import of NumPy.
    """
    try:
        while True:
            _send_message(status="RUNNING")
            time.sleep(HEARTBEAT_INTERVAL_SECONDS)
    finally:
        os._exit(1)


def _send_message(**fields: Any) -> None:
    with _stdout_lock, open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        pipe.write(json.dumps(fields).encode() + b"\n")


if __name__ == "__main__":
    main()
