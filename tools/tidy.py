"""Run clang-tidy on every source of the project, in parallel.

It takes its flags from the build's compile_commands.json. It cannot read a header that GCC has
precompiled, so it is told to make a module of that, which it then parses only once as well. Most of
its time goes into headers, so it takes the files of a unity build together, unless they are named.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PRECOMPILED = re.compile(r'-Winvalid-pch -include ("[^"]*"|\S+)')


def sources_in(file: str) -> list[str]:
    if Path(file).parent.name != "Unity":
        return [file]
    return re.findall(r'#include "(.*)"', Path(file).read_text())


def project_commands(build: Path, scratch: Path, alone: bool) -> dict[str, dict[str, str]]:
    def as_module(precompiled: re.Match[str]) -> str:
        header = precompiled[1].strip('"')
        name = Path(header).parent.stem
        module_map = scratch / f"{name}.modulemap"
        module_map.write_text(f'module {name} [system] {{ header "{header}" export * }}')
        flags = ["-fmodules", "-fno-implicit-module-maps", f"-fmodule-map-file={module_map}"]
        flags += [f"-fmodules-cache-path={scratch}", "-Wno-ignored-gch"]
        return shlex.join([*flags, "-include", header])

    def is_ours(file: str) -> bool:
        return not any(Path(file).is_relative_to(other) for other in (build, ROOT / ".venv"))

    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = PRECOMPILED.sub(as_module, entry["command"])
        sources = list(filter(is_ours, sources_in(entry["file"])))
        for file in sources if alone or not sources else [entry["file"]]:
            commands[file] = entry | {"file": file, "command": command.replace(entry["file"], file)}
    return commands


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="default: all")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        commands = project_commands(
            arguments.build.resolve(), Path(database), bool(arguments.files)
        )
        files = [str(file.resolve()) for file in arguments.files] or list(commands)
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def is_clean(file: str) -> bool:
            command = ["clang-tidy", "--quiet", "-p", database, file]
            result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        clean = sum(pool.map(is_clean, files))
    print(f"clang-tidy: {clean} of {len(files)} translation units are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
