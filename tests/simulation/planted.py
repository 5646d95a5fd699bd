"""Plants bugs, one at a time, and fails unless each breaks its own promise within CI's seeds.

They go into a copy of the sources, which is built once with a switch for each. So no build of the
real sources can hold one.
"""

import argparse
import functools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COPY = ROOT / "target" / "planted"
# Those that `cargo test` runs.
SEEDS = range(16)


@dataclass(frozen=True)
class Edit:
    """In `wrong`, `PLANTED` is true while the bug is switched on."""

    file: str
    right: str
    wrong: str


@dataclass(frozen=True)
class Bug:
    """`breaks` matches the line in which the simulation names the broken promise."""

    breaks: str
    edits: list[Edit]


BUGS: dict[str, Bug] = {
    "confirm before the sync": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/replication/src/shell/jobs.rs",
                "if unsynced {",
                "if unsynced && !PLANTED {",
            )
        ],
    ),
    "leave a user its rights when its tenant changes": Bug(
        r"^beyond its tenant: a user",
        [
            Edit(
                "broker/cluster/src/apply/tenants.rs",
                "before.get(it) != self.tenants.get(it)",
                "before.get(it) != self.tenants.get(it) && !PLANTED",
            )
        ],
    ),
    "write dead letters of a topic that the tenant may not read": Bug(
        r"^assertion .*beyond its tenant: a record",
        [
            Edit(
                "broker/cluster/src/plan/tenants.rs",
                "tenant.check_reads(from)",
                "tenant.check_reads(if PLANTED { to } else { from })",
            )
        ],
    ),
    "note the logs without freezing them": Bug(
        r"^torn point: ",
        [
            Edit(
                "broker/replication/src/replica/ready.rs",
                "around.is_frozen && ",
                "around.is_frozen && !PLANTED && ",
            ),
            # A simulated network is so even that the instants would seldom differ.
            Edit(
                "broker/node/src/archive/freeze.rs",
                "    for (shard, slice) in partitions {",
                "let late_ms = 70 * ((u64::from(archiver.process.id().0) + (attempt >> 16)) % 4);"
                "if PLANTED { tokio::time::sleep(Duration::from_millis(late_ms)).await }"
                "for (shard, slice) in partitions {",
            ),
        ],
    ),
    "prune packs that a kept point names": Bug(
        r"^broken point: ",
        [
            Edit(
                "broker/archive/src/prune.rs",
                "!needed.contains(&pack)",
                "(PLANTED || !needed.contains(&pack))",
            )
        ],
    ),
    "confirm before the journal's sync": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/log/src/journal/mod.rs",
                "        self.file.sync()\n",
                "        if PLANTED { Ok(()) } else { self.file.sync() }\n",
            )
        ],
    ),
    "go on after a failed sync": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/log/src/log.rs",
                "self.active_file()?.sync()?;",
                "self.active_file()?.sync().or_else(|it| if PLANTED { Ok(()) } else { Err(it) })?;",
            )
        ],
    ),
    "leave a new manifest's name unsynced": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/log/src/stored.rs",
                "    disk::sync_directory(directory)",
                "    if PLANTED { Ok(()) } else { disk::sync_directory(directory) }",
            )
        ],
    ),
    "trim before the checkpoint": Bug(
        r"^halted with no fault to blame",
        [
            Edit(
                "broker/shard/src/retention/mod.rs",
                "logs.replicas.checkpoint_then(log, Box::new(move",
                "use guichet_replication::Replicas;"
                "(if PLANTED { Replicas::run_on_disk } else { Replicas::checkpoint_then })"
                "(&mut logs.replicas, log, Box::new(move",
            ),
            Edit(
                "broker/log/src/log.rs",
                "let index = index.min(self.checkpoint_index);",
                "let index = if PLANTED { index } else { index.min(self.checkpoint_index) };",
            ),
        ],
    ),
    "let a wiped voter vote": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/cluster/src/apply/brokers.rs",
                "Some(former) if former != disk_id =>",
                "Some(former) if former != disk_id && !PLANTED =>",
            ),
            Edit(
                "broker/shard/src/hosting.rs",
                "None if replica.created_at_index() > created_through =>",
                "None if PLANTED || replica.created_at_index() > created_through =>",
            ),
        ],
    ),
    "serve from a deposed leader": Bug(
        r"^came back: ",
        [
            Edit(
                "broker/replication/src/replicas/mod.rs",
                "if alone || leading.confirmed >= moment {",
                "if PLANTED || alone || leading.confirmed >= moment {",
            )
        ],
    ),
    "refuse a batch on a deposed leader's word": Bug(
        r"^refused for no reason: a deposed leader",
        [
            Edit(
                "broker/node/src/partitions/mod.rs",
                "if proposed.as_ref().is_err_and(rests_on_producer_state) {",
                "if !PLANTED && proposed.as_ref().is_err_and(rests_on_producer_state) {",
            )
        ],
    ),
    "confirm an accept before its commit": Bug(
        r"^came back: ",
        [
            Edit(
                "broker/shard/src/queues/mod.rs",
                "(work.records > 0).then(",
                "(work.records > 0 && !PLANTED).then(",
            )
        ],
    ),
    "wait without looking for news since the scan": Bug(
        r"^lost wake-up: ",
        [
            Edit(
                "broker/shard/src/fetches/mod.rs",
                "if group.announced_at.max(self.resigned_at) > fetch.scanned_at {",
                "if !PLANTED && group.announced_at.max(self.resigned_at) > fetch.scanned_at {",
            )
        ],
    ),
    "keep a wake-up from the next in line": Bug(
        r"^lost wake-up: ",
        [
            Edit(
                "broker/shard/src/fetches/mod.rs",
                "if let Some(partition) = fetch.woken_for.take() {",
                "if let Some(partition) = fetch.woken_for.take().filter(|_| !PLANTED) {",
            )
        ],
    ),
    "keep what a fetch took after its session closed": Bug(
        r"^not freed: ",
        [
            Edit(
                "broker/node/src/queues/fetch.rs",
                "if !self.end() {",
                "if !self.end() && !PLANTED {",
            )
        ],
    ),
    "leave producers out of the checkpoint": Bug(
        r"^duplicated: ",
        [
            Edit(
                "broker/shard/src/partitions/producers.rs",
                "self.0.values().cloned().collect()",
                "self.0.values().filter(|_| !PLANTED).cloned().collect()",
            )
        ],
    ),
    "archive without the dead letter": Bug(
        r"^dropped: ",
        [
            Edit(
                "broker/node/src/queues/dead_letters.rs",
                "Err(status) => Err(cannot(status.message())),",
                "Err(_) if PLANTED => Ok(Written { outcomes, pause, releasing }),"
                "Err(status) => Err(cannot(status.message())),",
            )
        ],
    ),
    "let retention take unsettled records": Bug(
        r"retention took records that were not settled",
        [
            Edit(
                "broker/shard/src/retention/policy.rs",
                "ends.max()?.min(self.spared_from.unwrap_or(",
                "ends.max()?.min(self.spared_from.filter(|_| !PLANTED).unwrap_or(",
            )
        ],
    ),
    "let a waiting job pin the log": Bug(
        r"^pinned: ",
        [
            Edit(
                "broker/shard/src/retention/policy.rs",
                "may_thin(settings) && end > passed",
                "may_thin(settings) && end > passed && !PLANTED",
            )
        ],
    ),
    "thin away a job that waits": Bug(
        r"^lost: ",
        [
            Edit(
                "broker/shard/src/retention/sparse.rs",
                "ledgers.next_unsettled(offset)",
                "ledgers.next_unsettled(offset + i64::from(PLANTED))",
            )
        ],
    ),
    "leave ids out of the checkpoint": Bug(
        r"^duplicate: ",
        [
            Edit(
                "broker/shard/src/partitions/partition.rs",
                "dedup: dedup(),",
                "dedup: dedup().filter(|_| !PLANTED),",
            )
        ],
    ),
    "note delays on the leader alone": Bug(
        r"^early: ",
        [
            Edit(
                "broker/shard/src/partitions/mod.rs",
                "if flags & HAS_OWN_HEADERS != 0 {",
                "if flags & HAS_OWN_HEADERS != 0 && (leads || !PLANTED) {",
            )
        ],
    ),
    "put the lowest priority first": Bug(
        r"^out of priority: ",
        [
            Edit(
                "broker/queue/src/ready/mod.rs",
                "self.levels.iter_mut().find(|level| !level.is_empty())",
                "self.levels.iter_mut().filter(|it| !it.is_empty())"
                ".reduce(|a, b| if PLANTED { b } else { a })",
            )
        ],
    ),
    "hand out due jobs by offset": Bug(
        r"^out of due order: ",
        [
            Edit(
                "broker/queue/src/dispatcher/schedule.rs",
                "1.. if tries == Tries::default() =>",
                "1.. if tries == Tries::default() && !PLANTED =>",
            )
        ],
    ),
    "retry in the plain lane": Bug(
        r"^out of priority: ",
        [
            Edit(
                "broker/queue/src/dispatcher/acquire.rs",
                "if turn.lane != Lane::PLAIN {",
                "if turn.lane != Lane::PLAIN && !PLANTED {",
            )
        ],
    ),
    "redrive into the plain lane": Bug(
        r"^out of priority: ",
        [
            Edit(
                "broker/node/src/queues/letters/take_back.rs",
                "let record = Redriven {",
                "let lane = if PLANTED { Default::default() } else { lane };"
                "let record = Redriven {",
            )
        ],
    ),
    "scan partitions whatever their priority": Bug(
        r"^wrong partition first: ",
        [
            Edit(
                "broker/shard/src/queues/mod.rs",
                "queue.dispatcher.urgency()",
                "queue.dispatcher.urgency()"
                ".map(|it| if PLANTED { guichet_queue::Urgency::PLAIN } else { it })",
            )
        ],
    ),
    "let an urgent job pass its key": Bug(
        r"^passed its key: ",
        [
            Edit(
                "broker/queue/src/dispatcher/admit.rs",
                "let key = key.filter(|_| self.ordered);",
                "let key = key.filter(|_| self.ordered && !(lane.priority > 4 && PLANTED));",
            )
        ],
    ),
    "never end a tenant's turn": Bug(
        r"^out of turn: ",
        [
            Edit(
                "broker/queue/src/ready/tenants.rs",
                "if self.served >= turn.share {",
                "if self.served >= turn.share && !PLANTED {",
            )
        ],
    ),
    "make quiet tenants wait for their turn": Bug(
        r"^behind a backlog: ",
        [
            Edit(
                "broker/queue/src/ready/tenants.rs",
                "(self.quiet_lanes > 0 ||",
                "(self.quiet_lanes > 0 && !PLANTED ||",
            )
        ],
    ),
    "always put quiet tenants first": Bug(
        r"^starved: ",
        [
            Edit(
                "broker/queue/src/ready/quiet_streak.rs",
                "if was_only_quiet {",
                "if was_only_quiet && !PLANTED {",
            )
        ],
    ),
    "let the later expiry hold": Bug(
        r"^past its expiry: ",
        [
            Edit(
                "broker/shard/src/headers.rs",
                "expiry.into_iter().flatten().min()",
                "expiry.into_iter().flatten().reduce(if PLANTED { i64::max } else { i64::min })",
            )
        ],
    ),
    "count a time to live from before the append": Bug(
        r"^expired early: ",
        [
            Edit(
                "broker/shard/src/survey.rs",
                "stored.appended_ms",
                "stored.appended_ms - 1_000 * i64::from(PLANTED)",
            )
        ],
    ),
    "expire only when a worker asks": Bug(
        r"^no letter: ",
        [
            Edit(
                "broker/queue/src/dispatcher/mod.rs",
                ".chain(self.expiries.next_due_ms())",
                ".chain(self.expiries.next_due_ms().filter(|_| !PLANTED))",
            )
        ],
    ),
    "expire without a letter": Bug(
        r"^no letter: ",
        [
            Edit(
                "broker/queue/src/dispatcher/settle.rs",
                "_ if self.policy.dead_letters =>",
                "Cause::Expired if PLANTED => Outcome::Expired, _ if self.policy.dead_letters =>",
            )
        ],
    ),
    "expire a job that is held": Bug(
        r"^taken from its worker: ",
        [
            Edit(
                "broker/queue/src/dispatcher/expire.rs",
                "self.out_within(run).ranges()",
                "self.out_within(run).ranges().filter(|_| !PLANTED)",
            )
        ],
    ),
    "keep a redriven job expired": Bug(
        r"^redriven in vain: ",
        [
            Edit(
                "broker/queue/src/dispatcher/mod.rs",
                "self.expiries.forget(offsets.clone());",
                "if !PLANTED { self.expiries.forget(offsets.clone()); }",
            )
        ],
    ),
    "forget that letters were discarded": Bug(
        r"^not chosen: ",
        [
            Edit(
                "broker/shard/src/letters/index.rs",
                "let positions = OffsetSet::decode(&resolved.positions)?;",
                "if PLANTED && resolved.are_discarded { return Ok(()); }"
                " let positions = OffsetSet::decode(&resolved.positions)?;",
            )
        ],
    ),
    "go on without a lost page": Bug(
        r"^lost with its page: ",
        [
            Edit(
                "broker/queue/src/dispatcher/paging.rs",
                "self.is_outdated = true;",
                "self.is_outdated = !PLANTED;",
            )
        ],
    ),
    "hand out nothing while pages cannot be written": Bug(
        r"^waits for room: ",
        [
            Edit(
                "broker/queue/src/dispatcher/acquire.rs",
                "|| self.awaits_page\n",
                "|| self.awaits_page || self.pages.trouble().is_some() && PLANTED\n",
            )
        ],
    ),
    "stop reading behind a stuck key": Bug(
        r"^behind a stuck key: ",
        [
            Edit(
                "broker/queue/src/dispatcher/admit.rs",
                "(wanted && !self.pages.is_behind())",
                "(wanted && !self.pages.is_behind()"
                "&& !(self.keys.blocked().offset_count() > 3_500 && PLANTED))",
            )
        ],
    ),
    "forget the delay of a blocked job": Bug(
        r"^before its time: ",
        [
            Edit(
                "broker/queue/src/dispatcher/admit.rs",
                "if due_ms > now.unix_ms && !is_out {",
                "if due_ms > now.unix_ms && !is_out && !PLANTED {",
            )
        ],
    ),
    "take a flipped length for a tear": Bug(
        r"^taken for a torn write",
        [
            Edit(
                "broker/log/src/recovery.rs",
                "tail.damage().filter(|_| !is_seal())",
                "tail.damage().filter(|_| !is_seal() && !PLANTED)",
            )
        ],
    ),
    "write dead letters uncompressed": Bug(
        r"^dead letters wait, though there is room",
        [
            Edit(
                "broker/shard/src/letters/batch.rs",
                "builder.compression(compression)",
                "builder.compression(if PLANTED { Compression::None } else { compression })",
            )
        ],
    ),
    "let dead letters into the reserve": Bug(
        r"^dead letters have taken the room",
        [
            Edit(
                "broker/shard/src/room.rs",
                "Self::DeadLetters => Shortage::DeadLetters,",
                "Self::DeadLetters if PLANTED => Shortage::Everything,"
                "Self::DeadLetters => Shortage::DeadLetters,",
            )
        ],
    ),
    "overlook a replica from a newer copy": Bug(
        r"^brokers serve on different metadata",
        [
            Edit(
                "broker/replication/src/replica/divergence.rs",
                "&& index <= log.committed",
                "&& index <= log.committed && !PLANTED",
            )
        ],
    ),
    "lend the last lender's tokens again": Bug(
        r"^over the rateLimit: ",
        [
            Edit(
                "broker/groups/src/lending/lender.rs",
                "self.inherited_window.is_some();",
                "self.inherited_window.is_some() && !PLANTED;",
            )
        ],
    ),
    "lend the places of a silent broker again": Bug(
        r"^over maxInFlight: ",
        [
            Edit(
                "broker/groups/src/lending/lender.rs",
                "silent_ms < limits.lock_ms",
                "silent_ms < limits.lock_ms && !PLANTED",
            )
        ],
    ),
    "raise the level without marking": Bug(
        r"^the level rose, and broker . could be rolled back",
        [
            Edit(
                "broker/node/src/control/level.rs",
                "if !request.dry_run {",
                "if !request.dry_run && !PLANTED {",
            )
        ],
    ),
    "write new frames before the mark": Bug(
        r"^beyond release 0.1.0",
        [
            Edit(
                "broker/log/src/log.rs",
                "FeatureLevel::V1 => Format::V1,",
                "FeatureLevel::V1 if !PLANTED => Format::V1,",
            )
        ],
    ),
    "survey a deep backlog from the log": Bug(
        r"^read again: ",
        [
            Edit(
                "broker/node/src/queues/survey.rs",
                "if !stored.offsets.is_empty() {",
                "if !stored.offsets.is_empty() && !PLANTED {",
            )
        ],
    ),
    "read a whole batch for one scattered job": Bug(
        r"^amplified: ",
        [
            Edit(
                "broker/log/src/survey_index/places.rs",
                "|| header.is_compressed()",
                "|| header.is_compressed() || PLANTED",
            )
        ],
    ),
    "read one record past the stable offset": Bug(
        r"^aborted read: ",
        [
            Edit(
                "broker/node/src/partitions/committed.rs",
                "header.last_offset() >= stable_offset",
                "header.last_offset() >= stable_offset + i64::from(PLANTED)",
            )
        ],
    ),
    "list only one aborted transaction in a reply": Bug(
        r"^aborted read: ",
        [
            Edit(
                "broker/node/src/partitions/committed.rs",
                "if skipping.insert(producer_id) {",
                "if skipping.insert(producer_id) && (listed.is_empty() || !PLANTED) {",
            )
        ],
    ),
    "confirm the commit of a transaction that timed out": Bug(
        r"^lost write: ",
        [
            Edit(
                "broker/groups/src/transactions/requests.rs",
                "(true, true) => return Ok(self.hand_out(",
                "(false, true) if PLANTED => return Ok(self.hand_out(id, head, new_producer_id)),"
                "(true, true) => return Ok(self.hand_out(",
            )
        ],
    ),
    "abort what the last coordinator was committing": Bug(
        r"^torn transaction: ",
        [
            Edit(
                "broker/groups/src/transactions/requests.rs",
                "        self.set_timer();\n    }\n\n    pub fn table(",
                "self.output.endings.iter_mut().for_each(|it| it.marker.commits &= !PLANTED);"
                "self.set_timer(); } pub fn table(",
            )
        ],
    ),
    "commit a transaction without its offsets": Bug(
        r"^torn transaction: ",
        [
            Edit(
                "broker/groups/src/pending.rs",
                "if marker.commits && pending.number == marker.number {",
                "if marker.commits && pending.number == marker.number && !PLANTED {",
            )
        ],
    ),
    "leave the last coordinator's markers unwritten": Bug(
        r"^hanging transaction: ",
        [
            Edit(
                "broker/groups/src/transactions/requests.rs",
                "table.prepared.keys().for_each(",
                "table.prepared.keys().filter(|_| !PLANTED).for_each(",
            )
        ],
    ),
    "never end an orphan": Bug(
        r"^hanging transaction: ",
        [
            Edit(
                "broker/node/src/transactions/orphans.rs",
                "found.extend(old.map(|it| {",
                "found.extend(old.filter(|_| !PLANTED).map(|it| {",
            )
        ],
    ),
    "hand out the jobs of an open transaction": Bug(
        r"^aborted job ran: ",
        [
            Edit(
                "broker/queue/src/withheld.rs",
                "[(uncommitted, read_committed),",
                "[(uncommitted, read_committed && !PLANTED),",
            )
        ],
    ),
    "count only a broker's own part of a tenant's storage": Bug(
        r"^over quota: ",
        [
            Edit(
                "broker/node/src/quotas/measuring.rs",
                "others.chain(own)",
                "others.filter(|_| !PLANTED).chain(own)",
            )
        ],
    ),
    "keep a new leader's queue unaware of transactions": Bug(
        r"^aborted job ran: ",
        [
            Edit(
                "broker/shard/src/queues/tracking.rs",
                "partition.transaction_offsets().clone()",
                "if PLANTED { Default::default() } "
                "else { partition.transaction_offsets().clone() }",
            )
        ],
    ),
    "remember the ids of an aborted transaction": Bug(
        r"^suppressed by an aborted job: ",
        [
            Edit(
                "broker/shard/src/partitions/markers.rs",
                "open.filter(|_| commits)",
                "open.filter(|_| commits || PLANTED)",
            )
        ],
    ),
    "forget the durable locks with their leader": Bug(
        r"^visible too soon: ",
        [
            Edit(
                "broker/queue/src/dispatcher/mod.rs",
                "dispatcher.restore_durable_locks(ledger, now);",
                "if !PLANTED { dispatcher.restore_durable_locks(ledger, now); }",
            )
        ],
    ),
    "answer a receive before its locks are committed": Bug(
        r"^visible too soon: ",
        [
            Edit(
                "broker/node/src/queues/receipts/leader.rs",
                "committed.await.is_ok().then_some(part)",
                "(PLANTED || committed.await.is_ok()).then_some(part)",
            )
        ],
    ),
    "confirm a delete before its commit": Bug(
        r"^deleted job ran: ",
        [
            Edit(
                "broker/node/src/queues/receipts/settle.rs",
                "    committed.await.map_err(",
                "if PLANTED && changes[0].lock_ms.is_none() && results[0].is_ok() "
                "{ return Ok(()); } committed.await.map_err(",
            ),
            Edit(
                "broker/node/src/queues/receipts/settle.rs",
                ".zip(results) {",
                ".zip(&mut *results) {",
            ),
        ],
    ),
    "keep watching a leader that has fallen silent": Bug(
        r"^left waiting: ",
        [
            Edit(
                "broker/node/src/queues/receipts/lines.rs",
                "if is_complete { LEADER_CHECK }",
                "if PLANTED { WATCH } else if is_complete { LEADER_CHECK }",
            )
        ],
    ),
}


def plant() -> None:
    """Leaves alone what is unchanged, so that Cargo does not build it again."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    sources = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    for name, bug in BUGS.items():
        switch = f'std::env::var("GUICHET_BUG").is_ok_and(|it| it == "{name}")'
        for edit in bug.edits:
            right, wrong = edit.right.encode(), edit.wrong.replace("PLANTED", switch).encode()
            if sources.get(edit.file, b"").count(right) != 1:
                sys.exit(f"{name}: {edit.file} must have `{edit.right}` exactly once")
            sources[edit.file] = sources[edit.file].replace(right, wrong)
    for directory, children, files in os.walk(COPY):
        children[:] = [it for it in children if Path(directory, it) != COPY / "target"]
        for file in (Path(directory, it) for it in files):
            if str(file.relative_to(COPY)) not in sources:
                file.unlink()
    for name, content in sources.items():
        file = COPY / name
        if not file.exists() or file.read_bytes() != content:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def build() -> str:
    """With the profile and the features of CI, since a seed replays only on the same build."""
    cargo = [os.environ.get("CARGO", "cargo"), "test", "--locked", "--workspace", "--no-run"]
    options = ["--test", "simulation", "--target-dir", "target"]
    output = subprocess.check_output(
        [*cargo, *options, "--message-format", "json-render-diagnostics"], cwd=COPY, text=True
    )
    artifacts = [json.loads(line) for line in output.splitlines()]
    return next(
        str(it["executable"])
        for it in artifacts
        if it.get("executable") and it["target"]["name"] == "simulation"
    )


@functools.cache
def symptoms(simulation: str, bug: str, seed: int) -> list[str]:
    """What a seed says when it fails, and nothing if it passes."""
    run = subprocess.run(
        [simulation, "--seed", str(seed)],
        env={**os.environ, "GUICHET_BUG": bug, "GUICHET_LOG": "off", "RUST_BACKTRACE": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if run.returncode == 0:
        return []
    lines = [it for it in run.stdout.splitlines() if it and not it.startswith("thread ")]
    return lines or [f"exit status {run.returncode}"]


def try_bug(simulation: str, name: str, *, every_seed: bool) -> tuple[bool, str]:
    """Whether it is caught, and a report."""
    catches, others = {}, {}
    for seed in SEEDS:
        lines = symptoms(simulation, name, seed)
        if line := next((it for it in lines if re.search(BUGS[name].breaks, it)), None):
            if symptoms(simulation, "", seed):
                return False, f"{name}: seed {seed} fails WITHOUT it"
            catches[seed] = line
            if not every_seed:
                break
        elif lines:
            others[seed] = lines[0]
    if catches:
        report = [f"{name}: caught by seeds {list(catches)}: {catches[min(catches)][:150]}"]
    else:
        report = [f"{name}: NOT CAUGHT as /{BUGS[name].breaks}/"]
    if every_seed or not catches:
        report += (f"    seed {seed} fails otherwise: {it[:150]}" for seed, it in others.items())
    return bool(catches), "\n".join(report)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bugs", nargs="*", metavar="BUG", help="its name; by default all of them")
    parser.add_argument(
        "--every-seed",
        action="store_true",
        help="go on after the first catch, to show whether a bug is caught by luck",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.bugs) - BUGS.keys():
        parser.error(f"{sorted(unknown)} is not among {list(BUGS)}")
    plant()
    simulation = build()
    trying = functools.partial(try_bug, simulation, every_seed=arguments.every_seed)
    missed = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for is_caught, report in pool.map(trying, arguments.bugs or BUGS):
            print(report, flush=True)
            missed += not is_caught
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
