"""Fills numba's cache, by building and serving the demo once, so that later starts compile nothing."""

import os
import subprocess
import sys
from pathlib import Path

import httpx

command = [Path(sys.executable).with_name("evenrank"), "demo", "--port", "0"]
defaults = {name: value for name, value in os.environ.items() if not name.startswith("EVENRANK_")}
with subprocess.Popen(command, env=defaults, stdout=subprocess.PIPE, text=True) as demo:
    try:
        url = demo.stdout.readline().removeprefix("Serving on ").strip() or sys.exit("the demo did not start")
        answer = httpx.post(f"{url}/related-items", json={"item_id": "00042"}, timeout=300, trust_env=False)
        answer.raise_for_status()
    finally:
        demo.terminate()
        demo.communicate()
