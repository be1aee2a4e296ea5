import hashlib
import json
import os
import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.shops import ADMIN_KEY, FORMULA, MARKUP, READ_KEY, Demo
from tests.running import Service, run

expect.set_options(timeout=30_000)
EXPERIMENT = """
[[experiments]]
name = "tone-2027"
variants = [{ name = "control", policy = "utility" }, { name = "treatment", policy = "inclusive", weight = 3 }]
"""


@pytest.fixture(scope="package")
def demo():
    with Demo() as service:
        yield service


@pytest.fixture(scope="package")
def keyed(foundations, tmp_path_factory):
    """The foundations, behind keys and with an experiment."""
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "settings.toml").write_text(EXPERIMENT)
    data = shutil.copytree(foundations, folder / "data")
    keys = {"EVENRANK_READ_KEY": READ_KEY, "EVENRANK_ADMIN_KEY": ADMIN_KEY}
    with Service(data, "--config", folder / "settings.toml", env=keys) as service:
        service.http.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield service


@pytest.fixture(scope="package")
def odd(tmp_path_factory):
    """A small catalog with awkward ids and titles, three tones of its own, and a picture on disk."""
    folder = tmp_path_factory.mktemp("odd")
    Image.new("RGB", (900, 600), "red").save(photo := folder / "photo.png")
    digest = hashlib.sha256(photo.read_bytes()).hexdigest()
    items = [
        {"id": "a/b?c#d", "title": MARKUP, "brand": MARKUP, "color": "url(/x)", "image_url": "javascript:alert(1)"},
        {"id": "formula", "title": FORMULA},
        {"id": "it's $(x)", "name": "Named ÉTÉ Платье", "skin_tone": "light"},
        {"id": "0042", "skin_tone": "medium", "color": "teal"},
        {"id": "42", "title": 'Tailored 15" bag', "skin_tone": "none", "in_stock": True},
        {"id": "photo", "title": "Red", "skin_tone": "light", "image_path": str(photo), "image_sha256": digest},
    ]  # fmt: skip
    vectors = np.random.default_rng(0).random((len(items), 4)).tolist()
    lines = [json.dumps(item | {"embedding": vector}) for item, vector in zip(items, vectors, strict=True)]
    (folder / "catalog.jsonl").write_text("\n".join(lines))
    build = (
        "build",
        folder / "catalog.jsonl",
        "--data",
        folder / "data",
        "--tone-groups",
        "light,medium,deep",
    )
    run(*build)
    with Service(folder / "data") as service:
        service.photo, service.build = photo, build
        yield service


@pytest.fixture(scope="package")
def report(keyed, tmp_path_factory):
    """What `analyze` makes of a log of random saves."""
    random, users, shown = np.random.default_rng(0), 80, 10
    user = np.repeat(np.arange(users), shown)
    log = {
        "user_id": user,
        "variant": np.where(user % 2, "treatment", "control"),
        "request_id": user,
        "ts": ["2027-01-04T09:30:00Z"] * len(user),
        "focal_id": user % 7,
        "position": np.tile(np.arange(1, shown + 1), users),
        "item_id": random.integers(500, size=len(user)),
        "skin_tone": random.choice(["lightest", "second_lightest", "second_darkest", "darkest"], len(user)),
        "save": random.integers(2, size=len(user)),
    }
    pl.DataFrame(log).write_csv(file := tmp_path_factory.mktemp("log") / "log.csv")
    run("analyze", file, "--out", out := keyed.data / "reports/tone-2027")
    return json.loads((out / "report.json").read_text())


@pytest.fixture(scope="module")  # no wider: while Playwright is open, asyncio.run cannot be used
def browser():
    with sync_playwright() as playwright:
        path = (
            shutil.which("chromium") or shutil.which("google-chrome") or playwright.chromium.executable_path
        )
        if not os.access(path, os.X_OK):
            pytest.skip("Chromium is missing; run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails on a console error, an alert, or a request to another host."""
    contexts, faults = [], []

    def open_page(service, path="", width=1440, expected_error=None):
        context = browser.new_context(
            viewport={"width": width, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
        )
        contexts.append(context)
        page = context.new_page()

        def logged(message):
            if message.type == "error" and not (expected_error and expected_error in message.text):
                faults.append(message.text)

        def requested(request):
            if not request.url.removeprefix("blob:").startswith((f"{service.url}/", "data:")):
                faults.append(f"a request to {request.url}")

        page.on("console", logged)
        page.on("request", requested)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda alert: (faults.append("an alert"), alert.dismiss()))
        page.goto(f"{service.url}/{path}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
