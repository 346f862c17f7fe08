"""Times rows on whichever source is first on the path, and writes the seconds beside its job."""

import json
import pickle
import sys
from pathlib import Path

from benchmarks.features import adapters, commands, library, limits, proxy, viewer
from benchmarks.features.bench import Absent, Bench
from benchmarks.features.processes import serving

ROWS = {
    f"{module.__name__.rpartition('.')[2]}.{row.__name__}": row
    for module in (library, limits, adapters, proxy, commands, viewer)
    for row in module.ROWS
}
_IN_THIS_PROCESS = ("library.", "limits.", "adapters.")


def measure(names, steps, logs, folder):
    """The seconds at a tenth of the steps and at all of them, by row. A feature that is absent has None."""
    seconds = {}
    with serving(folder / "upstream.log", "benchmarks.features.upstream") as upstream:
        tiny, small, large = (Bench(steps[:size], logs, folder, upstream.url) for size in (2, len(steps) // 10, None))
        for name in names:
            try:
                if name.startswith(_IN_THIS_PROCESS):
                    ROWS[name](tiny)  # which pays for the imports
                seconds[name] = [ROWS[name](small), ROWS[name](large)]
            except Absent:
                seconds[name] = None
            print(folder.name, name, seconds[name], file=sys.stderr)
    return seconds


if __name__ == "__main__":
    job, folder = map(Path, sys.argv[1:])
    (folder / "seconds.json").write_text(json.dumps(measure(*pickle.loads(job.read_bytes()), folder)))
