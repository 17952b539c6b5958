"""Run clang-tidy on every source of the project, in parallel.

It takes its flags from the build's compile_commands.json, less GCC's precompiled header, which
clang cannot read.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def project_commands(build: Path) -> dict[str, dict[str, str]]:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if any(Path(entry["file"]).is_relative_to(other) for other in (build, ROOT / ".venv")):
            continue
        entry["command"] = re.sub(r'-Winvalid-pch -include ("[^"]*"|\S+)', "", entry["command"])
        commands[entry["file"]] = entry
    return commands


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="default: all")
    arguments = parser.parse_args()
    commands = project_commands(arguments.build.resolve())
    files = [str(file.resolve()) for file in arguments.files] or list(commands)

    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def is_clean(file: str) -> bool:
            command = ["clang-tidy", "--quiet", "-p", database, file]
            result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
