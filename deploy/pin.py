"""Usage: pin.py FILE PIP_ARGUMENT... Writes the versions that pip would install, and installs nothing."""

import json
import platform
import subprocess
import sys
from pathlib import Path

target, *arguments = sys.argv[1:]
resolve = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed", "--report=-"]
report = json.loads(subprocess.check_output([*resolve, *arguments]))
pins = sorted(
    (package["metadata"]["name"].lower().replace("_", "-"), package["metadata"]["version"])
    for package in report["install"]
    if not package["is_direct"]  # evenrank itself
)
made_on = f"Python {sys.version_info.major}.{sys.version_info.minor}, {platform.system()}"
header = f"# The versions that CI and the image install ({made_on}). Written by `make constraints`.\n"
Path(target).write_text(header + "".join(f"{name}=={version}\n" for name, version in pins))
