"""Hands setuptools the requirements and extras listed in settings.ini."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

settings = ConfigParser()
settings.read_string(Path(__file__).with_name("settings.ini").read_text(encoding="utf-8"))
extras = {name: lines.split() for name, lines in settings["extras"].items()}
dev = extras.pop("dev")
everything = [requirement for group in extras.values() for requirement in group]

setup(
    install_requires=settings["install"]["requirements"].split(),
    extras_require={**extras, "all": everything, "dev": everything + dev},
)
