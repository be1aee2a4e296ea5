"""Installed outside the checkout, evenrank builds and serves, from Python and from the command line."""

import json
import os
import shutil
import sys
import sysconfig
import venv

import httpx
import pytest

from tests.deploy.rehearsal import ROOT, Container
from tests.running import call, eventually, free_port, program

EXAMPLE = """
import json

import evenrank

evenrank.build("catalog.parquet", data="data")
with evenrank.open("data") as shop:
    answer = shop.related(item_id="00042", k=10)
    answers = shop.related_many([{"item_id": "00042"}, {"item_id": "00043", "k": 5}])

assert evenrank.rerank([12.5, 12.4, 11.8], ["lightest", "lightest", "darkest"], k=2) == [0, 2]
print(json.dumps([
    [{"id": item.id, "score": item.score, "skin_tone": item.skin_tone} for item in one.items]
    for one in [answer, *answers]
]))
"""
QUERIES = [{"item_id": "00042", "k": 10}, {"item_id": "00042"}, {"item_id": "00043", "k": 5}]


def from_wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    """A repository of its own, with the files as they are now, less those that git ignores."""
    git = (
        program("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=0",
    )
    call(*git, "init", folder)
    call(*git, f"--work-tree={ROOT}", "add", "--all", cwd=folder)
    call(*git, "commit", "--message", "All files", cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_it_builds_and_serves_from_a_folder_with_modules_of_the_same_names(source, built_synthetic, tmp_path):
    environment, shop = tmp_path / "environment", tmp_path / "shop"
    venv.create(environment, symlinks=True)
    python, evenrank = environment / "bin/python", environment / "bin/evenrank"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(tmp_path / "source"))
    (installed,) = environment.glob("lib/*/site-packages")
    # The dependencies and the compiled code are borrowed. A .pth file does not bring the editable install.
    (installed / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for path in (ROOT / "evenrank").glob("**/*", recurse_symlinks=True):
        if path.suffix in (".nbi", ".nbc"):
            shutil.copy(path, installed / path.relative_to(ROOT))
        elif path.is_file() and "__pycache__" not in path.parts:
            assert (installed / path.relative_to(ROOT)).is_file()
    assert [path.name for path in installed.iterdir() if "." not in path.name] == ["evenrank"]
    assert str(ROOT) not in call(python, "-I", "-c", "import sys; print(*sys.path, sep='\\n')").splitlines()

    assert (installed / "evenrank/py.typed").is_file()

    environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    shop.mkdir()
    for module in ("service", "ranking"):
        (shop / f"{module}.py").write_text("open('imported', 'w'); raise SystemExit('the wrong module')")
    shutil.copy(built_synthetic / "catalog.parquet", shop)
    (shop / "example.py").write_text(EXAMPLE)
    lists = json.loads(call(python, "example.py", env=environ, cwd=shop))
    assert list(map(len, lists)) == [10, 20, 5]
    port = free_port()
    command = [evenrank, "serve", "--data", "data", "--workers", 2, "--port", port]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=5, trust_env=False) as http,
        Container(command, {}, shop, lambda: http.get("/readyz").is_success) as service,
    ):
        eventually(lambda: service.output().count('"ready"') == 2, 120)
        assert [http.post("/related-items", json=query).json()["items"] for query in QUERIES] == lists
    assert service.process.returncode == 0, service.output()
    assert not (shop / "imported").exists()
