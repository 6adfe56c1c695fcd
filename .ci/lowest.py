"""Runs the tests on the lowest version that settings.ini allows of every requirement.

    python .ci/lowest.py [--venv DIR] [PYTEST ARGUMENTS]

Use Linux and the oldest Python that detkit supports: old releases have no wheels for newer ones.
"""

import argparse
import os
import subprocess
import sys
import venv
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def lowest_versions() -> list[str]:
    """Each requirement that users may install, pinned to its floor. The `dev` extra's tools may be of any version."""
    settings = ConfigParser()
    settings.read(ROOT / "settings.ini", encoding="utf-8")
    groups = [
        settings["install"]["requirements"],
        *(lines for name, lines in settings["extras"].items() if name != "dev"),
    ]
    requirements = " ".join(groups).split()
    if open_ended := [requirement for requirement in requirements if ">=" not in requirement]:
        sys.exit(f"Give these a floor in settings.ini: {', '.join(open_ended)}")
    return [requirement.replace(">=", "==", 1) for requirement in requirements]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--venv", type=Path, default=ROOT / "build/lowest", metavar="DIR", help="default: build/lowest")
    args, for_pytest = parser.parse_known_args()
    python = args.venv.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(args.venv, with_pip=True)
    installed = subprocess.call([python, "-m", "pip", "install", "-q", "-e", ".[dev]", *lowest_versions()], cwd=ROOT)
    return installed or subprocess.call([python, "-m", "pytest", *for_pytest], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
