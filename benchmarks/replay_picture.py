"""Draws the README's picture: `timeslip replay`, run in a real terminal on the logs in your home.

python -m benchmarks.replay_picture
"""

import re
import sys
from pathlib import Path

import pexpect
import pyte
from rich.console import Console

PICTURE = Path(__file__).parents[1] / "docs/images/replay.svg"
COLUMNS = 100


def main():
    output, status = pexpect.run(f"{sys.executable} -m timeslip replay", withexitstatus=True, timeout=120)
    if status:
        sys.exit(output.decode())
    screen = pyte.Screen(COLUMNS, 50)
    pyte.ByteStream(screen).feed(output)
    console = Console(record=True, width=COLUMNS, markup=False, highlight=False)
    console.print("$ timeslip replay", style="bold green")
    console.print("\n".join(line.rstrip() for line in screen.display).rstrip())
    drawn = console.export_svg(title="")
    PICTURE.write_text(re.sub(r"(?s)@font-face \{.*?\}", "", drawn))  # the picture fetches nothing


if __name__ == "__main__":
    main()
