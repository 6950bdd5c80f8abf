"""Puts the two executables into the wheel, and tags it with their platform."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Executables(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        directory = os.environ["KWOK_WHEEL_EXECUTABLES"]
        build_data["shared_scripts"] = {os.path.join(directory, name): name for name in ("kwokctl", "kwok")}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{os.environ['KWOK_WHEEL_PLATFORM']}"
