"""The command, which is a program of its own inside this package."""

import os
import sys

from ._model import COMMAND


def main() -> None:
    os.execv(COMMAND, [str(COMMAND), *sys.argv[1:]])


if __name__ == "__main__":
    main()
