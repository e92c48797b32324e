"""How much more memory this process can have."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class _Controller(NamedTuple):
    """Where one version of Linux's cgroups keeps its figures for memory."""

    mount: str
    limit: str
    usage: str
    reclaimable: tuple[str, ...]
    """The entries of `memory.stat` that count as usage, but are dropped on demand."""


_CONTROLLERS = {  # by their name in /proc/self/cgroup, where version 2 has none
    "": _Controller(
        "sys/fs/cgroup",
        "memory.max",
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
    "memory": _Controller(
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def free_memory(root: Path = Path("/")) -> int:
    """The bytes left under the tightest limit: the host's, a container's or a `ulimit`."""
    import psutil

    free = [psutil.virtual_memory().available, *_free_in_cgroups(root)]
    if hasattr(psutil, "RLIMIT_AS"):  # where the system enforces these
        process = psutil.Process()
        used = process.memory_info()
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - size)
    return max(0, min(free))


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """For the process's group and each above it. A container may see only the top of the tree."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, name, group = line.split(":", 2)
        if (controller := _CONTROLLERS.get(name)) is None:
            continue
        path = Path(group.lstrip("/"))
        for folder in (root / controller.mount / part for part in (path, *path.parents)):
            limit, usage = _read(folder / controller.limit), _read(folder / controller.usage)
            if limit.isdigit() and usage.isdigit():
                stats = dict(map(str.split, _read(folder / "memory.stat").splitlines()))
                cache = sum(int(stats.get(entry, 0)) for entry in controller.reclaimable)
                yield int(limit) - int(usage) + cache


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
