"""`ranktop clean`"""

from __future__ import annotations

from ranktop.arguments import Options
from ranktop.config import load_settings
from ranktop.looks import live_pipeline, look_at_host
from ranktop.printing import blind_spot_lines, print_lines
from ranktop.signalling import carry_out, preview
from ranktop_collectors.errors import refuse_bare_pid
from ranktop_core.cleanup import plan_leftovers
from ranktop_core.identity import Pid
from ranktop_core.snapshot import Snapshot
from ranktop_core.words import say


async def run(options: Options) -> int:
    async with await live_pipeline(load_settings(options), options) as pipeline:
        snapshot = await look_at_host(pipeline, settle_leftovers=not options.pids)
        plan = plan_leftovers(snapshot)
        for pid in options.pids:
            refuse_bare_pid(pid, all(host.reachable for host in snapshot.hosts))
        named = {pid: [target for target in plan.targets if pid.names(target.process)] for pid in options.pids}
        picked = [targets[0] for targets in named.values() if len(targets) == 1]
        chosen = [target for target in plan.targets if target in picked] if named else list(plan.preselected)
        refused = [(pid, _why_not(pid, len(targets), snapshot)) for pid, targets in named.items() if len(targets) != 1]
        if not options.json:
            is_clean = not snapshot.leftovers and all(host.reachable for host in snapshot.hosts)
            print_lines([say("Nothing is left over.")] * is_clean + preview(plan, chosen, snapshot))
            print_lines(blind_spot_lines([spot for spot in snapshot.blind_spots if spot.kind != "devices"]))
            if snapshot.leftovers and not options.yes:
                print_lines([say("--yes sends SIGTERM to those marked *. Name a pid to choose another.")])
        return await carry_out(pipeline, snapshot, plan, chosen, options, refused)


def _why_not(pid: Pid, matches: int, snapshot: Snapshot) -> str:
    if matches:
        return say("several hosts have that pid; give it as HOST:PID")
    if any(pid.names(target.process) for job in snapshot.jobs for target in job.members):
        return say("it is no leftover but part of a job; `ranktop stop --pid {pid}` ends that job", pid=pid)
    return say("it is no leftover; `ranktop clean` lists those that are")
