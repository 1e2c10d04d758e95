"""`python -m seatrial.prepare`"""

import errno
import gc
import json
import logging
import os
import signal
from functools import partial
from pathlib import Path

from seatrial.prepare import callback
from seatrial.prepare.order import MOUNTS, PrepareOrder
from seatrial.protocol import mounts
from seatrial.protocol.report import PrepareReport


def main() -> None:
    # A process with id 1 ignores signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    gc.set_threshold(100_000)  # little here is garbage, and looking for it slows imports and large plans
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    order: PrepareOrder = json.loads(os.environ[mounts.ORDER_VARIABLE])
    callback.send(order["callback"], _outcome(order))
    os._exit(0)  # after a failure, threads may still be waiting for servers


def _outcome(order: PrepareOrder) -> PrepareReport:
    from seatrial.prepare.job import prepare
    from seatrial.prepare.progress import PrepareError, Progress

    progress = Progress(partial(callback.send, order["callback"]))
    job = callback.fetch_job(order["callback"])
    while True:
        try:
            return {"plan": prepare(job, order, Path(mounts.STORE), MOUNTS, progress)}
        except PrepareError as error:
            logging.error("%s: %s", error.reason, error)
            return {"reason": error.reason, "failure": str(error)[:4000]}
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            progress.waiting("StoreFull", "the store is full: enlarge its claim, or let old jobs' files expire")
            progress.sleep(10)


if __name__ == "__main__":
    main()
