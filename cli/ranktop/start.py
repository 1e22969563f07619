"""The program's first lines. Collecting garbage while its modules load would only delay the first frame."""

from __future__ import annotations

import gc
import threading

START_UP_S = 1.5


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
    gc.enable()
