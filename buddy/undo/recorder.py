"""Snapshots around calls, turned into the steps of the undo log."""

import logging
import os
import stat
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import time_ns

from buddy.config.storage import project_root, worktrees
from buddy.core.access import Access, ReadPath, RunCommand, WritePath
from buddy.core.errors import BuddyError
from buddy.undo import report
from buddy.undo.databases import SHARED_MEMORY, databases_among, files_of
from buddy.undo.git import BRANCH, HEAD, Repository, git_changes, split_head
from buddy.undo.log import GitChange, Step, UndoFolder, UndoLog, UndoState
from buddy.undo.paths import (
    ABSENT,
    PathChange,
    PathState,
    capture,
    identity,
    is_born_since,
    is_inside,
    is_real_folder,
    parent_of,
)
from buddy.undo.prune import prune_if_due
from buddy.undo.snapshot import Snapshot, differences
from buddy.undo.snapshotter import Snapshotter
from buddy.undo.store import Store
from buddy.undo.unseen import arrivals, hidden_moves, losses, may_move, named_paths

CLOCK_LAG_NS = 10_000_000  # the times of files come from a clock that ticks only this often

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class RecordedCall:
    request: int
    accesses: Sequence[Access]
    changed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_over: bool = False

    @property
    def can_change_anything(self) -> bool:
        """Only a call that names the files it writes, and does nothing else, cannot."""
        kinds = {type(access) for access in self.accesses}
        return kinds - {ReadPath} != {WritePath}


@dataclass
class Baseline:
    """The state of everything that the running calls can change."""

    request: int
    paths: dict[str, PathState] = field(default_factory=dict)
    snapshots: dict[Snapshotter, Snapshot] = field(default_factory=dict)
    commands: list[RunCommand] = field(default_factory=list)
    named: dict[str, os.stat_result] = field(default_factory=dict)  # by those, and in no snapshot
    notes: list[str] = field(default_factory=list)
    is_open_ended: bool = True
    has_gap: bool = False

    def is_seen(self, path: str) -> bool:
        return any(parent_of(path) in each.listings for each in self.snapshots.values())

    def is_dispensable(self, path: str) -> bool:
        """Whether a folder is part of a cache, or of a .git, whose state has its own record."""
        for snapshot in self.snapshots.values():
            for folder in (path, *map(str, Path(path).parents)):
                if parent_of(folder) in snapshot.listings:
                    return snapshot.state_of(folder).kind in ("cache", "repository")
        return False

    def not_covered(self, root: Path, error: OSError) -> None:
        self.notes.append(report.not_covered(root, error))
        self.has_gap = True


@dataclass
class RecordedRequest:
    """What is remembered of a request between its calls."""

    started_ns: int = 0
    written: set[str] = field(default_factory=set)  # the files of Write and Edit
    changed: dict[str, None] = field(default_factory=dict)
    created: set[str] = field(default_factory=set)
    git_dirs: set[str] = field(default_factory=set)  # of the worktrees and submodules that it made
    is_complete: bool = True
    owns_the_interval: bool = False  # what changes until its next call is its own, as a job's is


class Recorder:
    """Calls may overlap, so each start and each end closes one baseline and opens the next.

    Everything here blocks, and may be called from any thread.
    """

    def __init__(self, folder: UndoFolder, log: UndoLog, workspace: Sequence[Path]) -> None:
        self.requests: defaultdict[int, RecordedRequest] = defaultdict(RecordedRequest)
        self._folder, self._log, self._store = folder, log, Store(folder.store)
        roots = dict.fromkeys(workspace)
        self._roots = [root for root in roots if roots.keys().isdisjoint(root.parents)]
        self._cwd = workspace[0]
        self._snapshotters: dict[str, Snapshotter] = {}
        self._lock = threading.Lock()
        self._running: list[RecordedCall] = []
        self._baseline: Baseline | None = None
        self._held: ExitStack | None = None
        self._has_recovered = False

    def begin(self, call: RecordedCall) -> None:
        with self._lock:
            if not call.is_over:
                self._switch([*self._running, call], call)

    def catch_up(self, request: int) -> list[str]:
        """Record what changed since the last snapshot, and start the next call from this one."""
        call = RecordedCall(request, ())
        self.requests[request].owns_the_interval = not self._running
        self.begin(call)
        self.end(call)
        self.requests[request].owns_the_interval = not self._running
        return call.changed

    def end(self, call: RecordedCall, *, has_run: bool = True) -> None:
        with self._lock:
            call.is_over = True
            if self._baseline and self._running == [call] and not has_run:
                self._baseline = Baseline(call.request)  # whatever changed meanwhile is the user's
            if call in self._running:
                self._switch([other for other in self._running if other is not call], call)
            with suppress(OSError, BuddyError):  # it is tried again after the next call
                for log, request in prune_if_due(self._folder, self._store):
                    if log == self._log.path:
                        call.warnings.append(report.pruned(request))

    def why_commands_are_uncovered(self) -> str | None:
        try:
            with (
                self._lock,
                nullcontext() if self._held else self._folder.enter(self._log, wait=True),
            ):
                for root in self._roots:
                    self._snapshotter(str(root)).before()
        except OSError as error:
            return f"Undo cannot cover commands here: {report.reason_of(error)}"
        return None

    def progress(self) -> str:
        scans = [each.scan for each in list(self._snapshotters.values())]
        return next((report.progress(s.files_read, s.paths_seen) for s in scans if s), "")

    def recover(self) -> None:
        """With the log locked: if Buddy was killed during a call, record what differs by now."""
        if not (record := UndoState.read(self._log).watch):
            return
        paths = {path: PathState.parse(text) for path, text in record["paths"].items()}
        baseline = Baseline(record["request"], paths, notes=record["notes"])
        baseline.has_gap = record.get("gap", False)
        self.requests[baseline.request].started_ns = record.get("started", 0)
        for root, snapshot_id in record["snapshots"].items():
            try:
                with self._store:
                    snapshot = Snapshot.load(root, snapshot_id, self._store)
                baseline.snapshots[self._snapshotter(root)] = snapshot
            except OSError as error:
                baseline.not_covered(Path(root), error)
        self._close(baseline, RecordedCall(baseline.request, ()), is_unsure=True)

    def _switch(self, running: list[RecordedCall], cause: RecordedCall) -> None:
        baseline, self._baseline = self._baseline, None
        try:
            if baseline:
                self._close(baseline, cause)
            if running:
                self._open(running, cause)
        except (OSError, ValueError, BuddyError) as error:
            logger.debug("A call was not recorded", exc_info=True)
            reason = report.reason_of(error)
            cause.warnings.append(f"Undo may miss what this call changes: {reason}")
            self.requests[cause.request].is_complete = False
        finally:
            self._running = running
            if self._held and not running:
                self._held.close()
                self._held = None

    def _open(self, running: list[RecordedCall], cause: RecordedCall) -> None:
        self._held = self._held or self._folder.enter(self._log, wait=True)
        if not self._has_recovered:
            self.recover()
            self._has_recovered = True
        request = self.requests[cause.request]
        self._baseline = baseline = Baseline(cause.request)
        continues, request.owns_the_interval = request.owns_the_interval, False
        baseline.is_open_ended = continues or any(call.can_change_anything for call in running)
        for access in (access for call in running for access in call.accesses):
            if isinstance(access, WritePath):
                paths = _written_paths(access.path)
                baseline.paths |= self._capture(paths, baseline.notes)
                request.written.add(paths[0])
            elif isinstance(access, RunCommand):
                baseline.commands.append(access)
                if not self._holds(os.path.realpath(access.cwd)):
                    baseline.notes.append(report.outside(access.cwd))
        # A file with hard links changes under its other names too, and only a walk finds those.
        is_linked = any(state.inode for state in baseline.paths.values())
        for root in self._roots if is_linked or baseline.is_open_ended else ():
            snapshotter = self._snapshotter(str(root))
            try:
                is_known = continues and snapshotter.latest.id
                snapshot = snapshotter.latest if is_known else snapshotter.before()
                baseline.snapshots[snapshotter] = snapshot
            except OSError as error:
                baseline.not_covered(root, error)
        # Snapshots may not cover a written file, and a formatter often runs next.
        if baseline.is_open_ended:
            written = [
                p for p in sorted(request.written) if not (continues and baseline.is_seen(p))
            ]
            baseline.paths |= self._capture(written, baseline.notes)
        for command in baseline.commands if baseline.snapshots else ():
            baseline.named |= named_paths(command, baseline.is_seen)
        request.started_ns = request.started_ns or time_ns() - CLOCK_LAG_NS
        cause.warnings += baseline.notes
        self._log.append(
            {
                "type": "watch",
                "request": baseline.request,
                "roots": [str(root) for root in self._roots],
                "paths": {path: str(state) for path, state in baseline.paths.items()},
                "snapshots": {each.root: each.id for each in baseline.snapshots.values()},
                "notes": baseline.notes,
                "gap": baseline.has_gap,
                "started": request.started_ns,
            }
        )

    def _close(self, baseline: Baseline, cause: RecordedCall, *, is_unsure: bool = False) -> None:
        request = self.requests[baseline.request]
        step = self._step_since(baseline)
        changes = [each for each in step.changes if each.before != each.after and not each.is_cache]
        files = [
            change.path
            for change in changes
            if (not change.is_ignored or change.path in request.written) and _is_of_a_file(change)
        ]
        for call in self._running:
            call.changed[:] = dict.fromkeys(call.changed + files)
        request.changed |= dict.fromkeys(change.path for change in changes)
        hides_files = any(
            state.is_unsaved_folder and state.kind != "repository" and not change.is_ignored
            for change in changes
            for state in change.states
        )
        request.is_complete &= not (baseline.notes or step.missed or hides_files)
        cause.warnings += report.warnings(step, self._cwd) + baseline.notes
        cause.warnings += report.deleted_ignored(changes, request.created, self._cwd)
        self._log.append(
            {
                "type": "step",
                "request": baseline.request,
                **step.rows(),
                "commits": step.commits,
                "missed": step.missed,
                "notes": baseline.notes,
                "commands": baseline.is_open_ended,
                "gap": baseline.has_gap,
                "unsure": is_unsure,
                "ended": time_ns(),
            }
        )

    def _step_since(self, baseline: Baseline) -> Step:
        step = Step()
        found: dict[str, PathChange] = {}
        # A file that left a folder which no snapshot lists may turn up in one that does.
        gone = {
            identity(path, status): path
            for path, status in baseline.named.items()
            if self._holds(path) and stat.S_ISREG(status.st_mode) and not os.path.lexists(path)
        }
        for snapshotter, before in baseline.snapshots.items():
            try:
                after = snapshotter.after(before, gone)
                changes = _with_whole_databases(list(differences(before, after)), before)
                found |= {change.path: change for change in changes}
                found |= {
                    change.path: change for change in self._new_git_dirs(before, after, baseline)
                }
                self._add_git(step, before, after, baseline)
            except OSError as error:
                baseline.not_covered(snapshotter.root, error)
        for path, now in self._capture(list(baseline.paths), baseline.notes).items():
            if path in found and found[path].after.kind == "moved":
                found[path] = found[path]._replace(before=baseline.paths[path])
            elif now != baseline.paths[path]:
                found[path] = PathChange(path, baseline.paths[path], now)
        for _, _, moved in list(found.values()) if gone else ():
            if origin := gone.get(moved.identity):
                found.setdefault(origin, PathChange(origin, moved, ABSENT))
        for change in hidden_moves(
            list(found.values()),
            baseline.commands,
            lambda path: self._holds(path) and not baseline.is_seen(path),
        ):
            found[change.path] = change
        # Sockets and pipes hold nothing, and a home folder is not part of the work.
        idle = {"absent", "special", "private"}
        step.changes = [
            change
            for change in found.values()
            if change.before == change.after or not {change.before.kind, change.after.kind} <= idle
        ]
        if baseline.is_open_ended:
            step.missed |= self._missed(baseline, step.changes)
        return step

    def _new_git_dirs(
        self, before: Snapshot, after: Snapshot, baseline: Baseline
    ) -> Iterator[PathChange]:
        """Yield the git folder of each new worktree or submodule, which no snapshot lists."""
        request = self.requests[baseline.request]
        for top in after.repositories.keys() - before.repositories.keys():
            git_dir = after.repositories[top].git_dir
            is_unlisted = git_dir not in request.git_dirs and not is_inside(git_dir, top)
            if is_unlisted and is_born_since(git_dir, request.started_ns):
                request.git_dirs.add(git_dir)
                state = PathState("repository", content=identity(git_dir, os.lstat(git_dir)))
                yield PathChange(git_dir, ABSENT, state)

    def _add_git(self, step: Step, before: Snapshot, after: Snapshot, baseline: Baseline) -> None:
        new_git_dirs = self.requests[baseline.request].git_dirs
        if any("worktree" in command.command for command in baseline.commands):
            started_ns = self.requests[baseline.request].started_ns
            for folder in worktrees(project_root(Path(before.root))):
                if not self._holds(str(folder)) and is_born_since(str(folder / ".git"), started_ns):
                    baseline.notes.append(report.outside(folder))
        for top, old in before.repositories.items():
            marker = top + os.sep + ".git"
            new = after.repositories.get(top)
            if not new or before.state_of(marker) != after.state_of(marker):
                if is_inside(old.git_dir, top):
                    continue  # one that was moved, deleted or replaced is a changed path
                # A worktree or a submodule keeps its state in another repository's folder.
                if not (repository := Repository(old.git_dir)).exists:
                    if os.path.lexists(parent_of(parent_of(old.git_dir))):
                        step.missed[old.git_dir] = "repository"
                    continue
                with self._store:
                    new = repository.save(old, self._store)
            if old == new:
                continue
            if not (old.items and new.items):
                baseline.notes.append(
                    f"Undo does not cover git's state in {top}: it is unreadable."
                )
                continue
            with self._store:
                changes = git_changes(top, old, new, self._store, new_git_dirs)
            step.git += changes
            step.commits += _commits_made(changes)

    def _missed(self, baseline: Baseline, changes: list[PathChange]) -> dict[str, str]:
        """Return what was moved in from, or destroyed in, a place that no snapshot sees."""
        request = self.requests[baseline.request]
        request.created.update(path for path, before, _ in changes if before == ABSENT)
        arrived = arrivals(changes, request.started_ns, may_move=may_move(baseline.commands))
        recorded = request.written | {change.path for change in changes}
        # What an unsaved folder holds is moved back with it, or lost with it.
        gone = tuple(
            path + os.sep
            for path, before, after in changes
            if before.is_unsaved_folder and before.identity != after.identity
        )
        named = {
            path: status
            for path, status in baseline.named.items()
            if path not in recorded
            and not path.startswith(gone)
            and status.st_ctime_ns < request.started_ns + CLOCK_LAG_NS
        }
        lost = losses(named, request.created, self._holds)
        dispensable = set(filter(baseline.is_dispensable, set(map(parent_of, lost))))
        return dict.fromkeys(arrived, "arrived") | {
            path: why for path, why in lost.items() if parent_of(path) not in dispensable
        }

    def _capture(self, paths: list[str], notes: list[str]) -> dict[str, PathState]:
        try:
            with self._store:
                real = [path for path in paths if is_real_folder(parent_of(path))]
                return dict.fromkeys(paths, ABSENT) | {p: capture(p, self._store) for p in real}
        except OSError as error:
            notes += [
                f"Undo does not cover {path}: {report.reason_of(error)}" for path in paths[:1]
            ]
            return {}

    def _holds(self, path: str) -> bool:
        return any(is_inside(path, str(root)) for root in self._roots)

    def _snapshotter(self, root: str) -> Snapshotter:
        if root not in self._snapshotters:
            home = self._folder.path.parent
            self._snapshotters[root] = Snapshotter(
                Path(root), self._store, self._folder.latest, home
            )
        return self._snapshotters[root]


def _written_paths(path: Path) -> list[str]:
    """Return what writing to `path` can change: the file behind any links, and its new folders."""
    real = Path(os.path.realpath(path))
    return [str(real), *(str(folder) for folder in real.parents if not os.path.lexists(folder))]


def _is_of_a_file(change: PathChange) -> bool:
    return any(s.has_blob or (s.identity and not s.is_unsaved_folder) for s in change.states)


def _with_whole_databases(changes: list[PathChange], before: Snapshot) -> list[PathChange]:
    """Add the unchanged files of each changed database, and drop one that was only read."""
    found = {change.path: change for change in changes}
    for database in databases_among(changes):
        files = files_of(database)
        if found.keys() & files == {database + SHARED_MEMORY}:
            del found[database + SHARED_MEMORY]
            continue
        for path in files:
            state = before.state_of(path)
            found.setdefault(path, PathChange(path, state, state))
    return list(found.values())


def _commits_made(changes: list[GitChange]) -> list[str]:
    commits: list[str] = []
    for _, git_dir, key, before, after in changes:
        if key.startswith(BRANCH) and after:
            commits += Repository(git_dir).plain_commits_since(key, before)
        elif key == HEAD and not split_head(after)[0]:
            commits += Repository(git_dir).plain_commits_since(key, split_head(before)[1])
    return commits
