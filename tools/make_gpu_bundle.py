"""Make the archive that tests and times the kernels on a machine with a GPU, and nothing else."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

LIMIT_BYTES = 40_000_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path, help="it is replaced, and packed as FOLDER.tar.xz")
    parser.add_argument("--targets", nargs="+", required=True, help="to compile whole graphs for")
    parser.add_argument("--models", nargs="*", default=[], help="ONNX files to add to the graphs")
    parser.add_argument("--no-examples", action="store_true", help="leave out the ops' examples")
    parser.add_argument("--no-timings", action="store_true", help="leave out the large graphs")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    if folder.exists() and any(folder.iterdir()) and not (folder / "check_gpu.py").exists():
        sys.exit(f"{folder} holds something else than a bundle")

    shutil.rmtree(folder, ignore_errors=True)
    ignored = shutil.ignore_patterns("__pycache__", "time_*")
    for scripts in (
        Path(__file__).parent / "gpu_bundle",
        arguments.build / "lib/fusewright/scripts",
    ):
        shutil.copytree(scripts, folder, ignore=ignored, dirs_exist_ok=True)
    for path in (arguments.build / "sparseflow").iterdir():
        if path.suffix in (".so", ".ptx", ".cubin", ".hsaco"):
            shutil.copy(path, folder)
    for target in arguments.targets:
        graphs = folder / "graphs" / target.replace(":", "-")
        parts = ["examples"] * (not arguments.no_examples) + ["timings"] * (
            not arguments.no_timings
        )
        tool = arguments.build / "tests/gpu_cases"
        subprocess.run([tool, target, graphs, *parts, *arguments.models], check=True)

    archive = Path(shutil.make_archive(str(folder), "xztar", folder.parent, folder.name))
    size = archive.stat().st_size
    print(
        f"{archive}: {size / 1e6:.1f} MB; on a machine with a GPU, unpack it and run check_gpu.py"
    )
    if size > LIMIT_BYTES:
        sys.exit(f"that is over {LIMIT_BYTES / 1e6:.0f} MB; name fewer targets or models")
    return 0


if __name__ == "__main__":
    sys.exit(main())
