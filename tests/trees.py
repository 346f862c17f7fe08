"""Folders as plain dicts, to compare."""

import os
import subprocess


def contents(root):
    """Each file's bytes and executable bit, and each link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            if os.path.islink(path):
                found[os.path.relpath(path, root)] = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, root)] = file.read(), bool(os.stat(path).st_mode & 0o100)
    return found


def put(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def git(folder, *words):
    who = "-c", "user.name=test", "-c", "user.email=test", "-c", "gc.auto=0"
    return subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
