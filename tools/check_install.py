"""Install Fusewright in each way, and do its users' work from an empty folder.

Each route gets a new virtual environment. The routes through git take what is committed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROUTES = ("wheel", "git", "cmake-install", "fetch-content")


def call(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> None:
    print("+", *command, flush=True)
    subprocess.run(list(map(str, command)), cwd=cwd, env=env, check=True)


def pinned(name: str) -> str:
    lines = "".join(path.read_text() for path in (ROOT / "requirements").glob("*.txt")).split()
    return next(line for line in lines if line.startswith(f"{name}=="))


def build_wheel(folder: Path) -> Path:
    """In this environment and beside `build`, where the compiler's cache has all its objects."""
    settings = [f"build-dir={ROOT}/build-wheel", "cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache"]
    settings.append(f"cmake.define.FUSEWRIGHT_WERROR={os.environ.get('WERROR', 'OFF')}")
    # The cache tells compilers apart by name, and the wheel would take the name that Python has.
    cache = ROOT / "build/CMakeCache.txt"
    configured = cache.read_text() if cache.exists() else ""
    for name, path in re.findall(r"^(CMAKE_C(?:XX)?_COMPILER):\w+=(.*)", configured, re.M):
        settings.append(f"cmake.define.{name}={path}")
    flags = [
        "--no-deps",
        "--no-build-isolation",
        *(f"--config-settings={each}" for each in settings),
    ]
    call(sys.executable, "-m", "pip", "wheel", "--quiet", *flags, "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def check(route: str, folder: Path, with_torch: bool) -> None:
    call(sys.executable, "-m", "venv", folder / "venv")
    tools = folder / "venv/bin"
    path = [entry for entry in os.environ["PATH"].split(":") if not entry.startswith(str(ROOT))]
    env = os.environ | {
        "PATH": ":".join([str(tools), *path]),
        "FUSEWRIGHT_CACHE_DIR": f"{folder}/cache",
        "PYTHONPATH": "",  # The caller's could put the tree's module before the installed one.
    }
    packages: list[object] = [
        pinned(name) for name in ("cmake", "ninja", "onnx", "onnxruntime", "pytest")
    ]
    tests = ["test_project.py"]
    if route in ("wheel", "git"):
        packages.append(build_wheel(folder) if route == "wheel" else f"git+file://{ROOT}")
        packages.append(pinned("tokenizers"))
        tests.append("test_python.py")
        if with_torch:
            packages.append(pinned("torch"))
            tests.append("test_torch.py")
    elif route == "cmake-install":
        call("cmake", "--install", ROOT / "build", "--prefix", folder / "first prefix")
        (folder / "first prefix").rename(folder / "prefix")
        env["PATH"] = f"{folder}/prefix/bin:{env['PATH']}"
    else:
        packages.append(pinned("halide"))
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        env["CMAKE_FLAGS"] = f"-DFUSEWRIGHT_GIT=file://{ROOT};-DFUSEWRIGHT_TAG={commit}"
    call(tools / "pip", "install", "--quiet", "--disable-pip-version-check", *packages, env=env)

    work = shutil.copytree(ROOT / "examples/project", folder / "work")
    for source in (*(ROOT / "tests/install").glob("*.py"), *(ROOT / "examples").glob("*.py")):
        shutil.copy(source, work)
    shutil.copy(ROOT / "tests/small_decoder.py", work)
    call(tools / "pytest", "-q", "--disable-warnings", "--tb=short", *tests, cwd=work, env=env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="+", choices=ROUTES)
    parser.add_argument("--no-torch", action="store_true", help="it is several gigabytes")
    arguments = parser.parse_args()
    for route in arguments.routes:
        with tempfile.TemporaryDirectory() as folder:
            check(route, Path(folder), not arguments.no_torch)
        print(f"{route}: ok")


if __name__ == "__main__":
    main()
