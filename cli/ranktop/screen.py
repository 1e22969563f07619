"""Wires the screen to a pipeline. Imported only when there is a terminal: Textual is slow to load."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

from ranktop.arguments import Options
from ranktop.pipeline import Pipeline
from ranktop.printing import print_lines, verdict_lines
from ranktop.reporting import save_report
from ranktop_collectors import courtesy
from ranktop_core.settings import Settings
from ranktop_core.snapshot import Snapshot
from ranktop_core.words import sentences
from ranktop_tui.app import RanktopApp

if TYPE_CHECKING:
    from ranktop.playback import Playback


async def show(
    snapshots: AsyncIterator[Snapshot], pipeline: Pipeline, options: Options, notes: Sequence[str] = ()
) -> None:
    app: RanktopApp = RanktopApp(
        _then(snapshots, lambda: app.exit() if options.until_done else None),
        signaller=None if options.read_only else pipeline.signaller,
        want_stacks=None if options.paths else pipeline.monitor.wishes.ask,
        save_report=save_report,
        message=sentences(*notes),
        reader=pipeline.source.reader,
        on_view=pipeline.on_view,
        on_key=courtesy.key_pressed,
        theme=pipeline.settings.theme,
        ascii_only=pipeline.settings.ascii,
    )
    pipeline.ring = app.alert
    await _run(app)


async def show_replay(playback: Playback, settings: Settings) -> None:
    app: RanktopApp = RanktopApp(
        _then(playback.snapshots(), lambda: app.exit()),
        save_report=save_report,
        playback=playback,
        theme=settings.theme,
        ascii_only=settings.ascii,
    )
    await _run(app)


async def _then(snapshots: AsyncIterator[Snapshot], at_end: Callable[[], None]) -> AsyncIterator[Snapshot]:
    async for snapshot in snapshots:
        yield snapshot
    at_end()


async def _run(app: RanktopApp) -> None:
    # Keys must not queue behind a thread that scans a flood: each wait for the interpreter would take 5 ms.
    sys.setswitchinterval(0.0005)
    await app.run_async()
    if app.failure:
        raise app.failure
    if snapshot := app.snapshot:
        print_lines(
            [*filter(None, [snapshot.simulated]), *(line for job in snapshot.jobs for line in verdict_lines(job))]
        )
