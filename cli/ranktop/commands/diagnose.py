"""`ranktop diagnose`"""

from __future__ import annotations

from ranktop.arguments import Options
from ranktop.config import load_settings
from ranktop.file_looks import look_at_files
from ranktop.printing import exit_status, print_snapshot


async def run(options: Options) -> int:
    snapshot = await look_at_files(load_settings(options), options.paths)
    print_snapshot(snapshot, options.json)
    return exit_status(snapshot)
