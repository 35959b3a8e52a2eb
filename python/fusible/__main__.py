"""Hands over to the `fusible` command, which the package carries as a native program."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "fusible", ["fusible", *sys.argv[1:]])


if __name__ == "__main__":
    main()
