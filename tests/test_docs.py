"""Runs the commands, requests and Python examples that the docs show, against the demo's kind of catalog."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from evenrank.engine.settings import Settings
from tests.running import EVENRANK, Process, call, free_port, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need pictures, a cluster, containers, a long log or a long run. Their own tests run the same commands.
ELSEWHERE = {"analysis", "cluster", "concentration", "deploy", "embed", "performance", "simulation"}
WORDS_ELSEWHERE = {"analyze", "embed", "simulate", "train", "--experiment"}
FOLDERS = "catalog|deploy|engine|evenrank|experiments|jobs|loadtest|ranking|retrieval|service|storage|tests"


def blocks(page, language):
    """A page's code blocks, but for those under the line `<!-- not run -->`."""
    return re.findall(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    for block in blocks(page, "sh"):
        for command in re.split(r"\n(?=[a-z])", block.replace("\\\n", "")):
            words = shlex.split(command, comments=True)
            if words[0] in ("curl", "evenrank") and WORDS_ELSEWHERE.isdisjoint(words):
                yield words


RUNNABLE = [page for page in PAGES if page.stem not in ELSEWHERE and any(commands(page))]
WITH_PYTHON = [page for page in PAGES if blocks(page, "python")]


class Serving(Process):
    """`evenrank serve` with the flags that a page gives it, which may name no data folder."""

    def __init__(self, flags, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([EVENRANK, "serve", *flags, "--port", port], cwd=folder)

    def ready(self):
        return httpx.get(f"{self.url}/readyz", timeout=30, trust_env=False).is_success


@pytest.fixture
def folder(page, data, built_synthetic):
    """The reader's working folder: a catalog file, `data` built from it, and the files that the page shows."""
    shutil.copy(built_synthetic / "catalog.parquet", data.parent)
    (data.parent / "settings.toml").write_text("".join(blocks(page, "toml")))
    (data.parent / "catalog.csv").write_text("".join(blocks(page, "csv")))
    return data.parent


@pytest.mark.parametrize("page", WITH_PYTHON, ids=lambda page: page.stem)
def test_python_examples_work(page, folder):
    (folder / "example.py").write_text("\n".join(blocks(page, "python")))
    call(sys.executable, "example.py", cwd=folder)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_commands_and_requests_work(page, folder):
    with ExitStack() as stack:
        service = None
        for words in commands(page):
            if words[:2] == ["evenrank", "serve"]:
                service = stack.enter_context(Serving(words[2:], folder))
            elif words[0] == "evenrank":
                run(*words[1:], cwd=folder)
            else:
                service = service or stack.enter_context(Serving(["--data", "data"], folder))
                request = [word.replace("http://127.0.0.1:8000", service.url) for word in words]
                done = subprocess.run(
                    [*request, "--silent", "--fail-with-body"], capture_output=True, text=True
                )
                assert done.returncode == 0, done.stdout
                if request[1].endswith("/rerank"):
                    assert json.loads(done.stdout) == json.loads(blocks(page, "json")[0])


def test_the_settings_page_shows_every_default():
    (text,) = blocks(ROOT / "docs/settings.md", "toml")
    shown = tomllib.loads(text)
    assert Settings(**shown | {"defaults": {}}) == Settings()
    uncommented = Settings(**tomllib.loads(text.replace("\n# ", "\n")))
    assert uncommented.model_fields_set == set(Settings.model_fields) - {"experiments"}
    for table in (uncommented.ranking, uncommented.utility):
        assert table.model_fields_set == set(type(table).model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_named_files_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
    for path in re.findall(rf"`((?:{FOLDERS})/[\w/.-]*)`", page.read_text()):
        assert (ROOT / path).exists(), path
