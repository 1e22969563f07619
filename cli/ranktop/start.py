"""The program's first lines. Collecting garbage while its modules load would only delay the first frame."""

from __future__ import annotations

import gc
import threading

START_UP_S = 1.5
# At Python's usual 700, a flood sets off a full collection every few seconds.
COLLECT_AFTER_OBJECTS = 5000


def start() -> int:
    gc.disable()
    timer = threading.Timer(START_UP_S, _settle)
    timer.daemon = True
    timer.start()
    from ranktop.main import main

    return main()


def _settle() -> None:
    # Nearly all that was made so far is made to last, and one pass over it would hold up a key for 100 ms.
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    gc.enable()
