import os
import re
import subprocess
from pathlib import Path

import polars as pl

from tests.dashboard.shops import change, get
from tests.running import Service, run


def test_redis_retrieval_gives_the_same_answers(built_synthetic, redis_server, tmp_path):
    file = built_synthetic / "catalog.parquet"
    catalog, env = (
        pl.read_parquet(file),
        {"EVENRANK_REDIS_URL": redis_server.url, "EVENRANK_RETRIEVAL": "redis"},
    )
    run("build", file, "--data", tmp_path, env=env)
    with Service(tmp_path, env=env) as service:
        product = catalog["product"][0]
        found = get(service, "/catalog/items", q=product)["items"]
        assert {item["id"] for item in found} == set(catalog.filter(product=product)["id"])
        assert len(get(service, "/catalog/items", limit=30)["items"]) == 30

        shown = set(service.ids("00042", k=100)) & set(catalog.filter(pl.col("skin_tone").is_null())["id"])
        waiting = get(service, "/catalog/unlabelled")
        assert waiting["total"] == catalog["skin_tone"].null_count()
        assert {item["id"] for item in waiting["items"][: len(shown)]} == shown != set()

        change(service, first := waiting["items"][0]["id"], skin_tone="darkest")
        assert get(service, "/catalog/labels", format="jsonl")["id"] == first
        assert get(service, "/catalog/gaps", sample=50)["checked"] > 40

        manual = (Path(__file__).parents[2] / "docs/dashboard.md").read_text()
        command = re.search("curl -X PATCH[^`]+", manual)[0].replace("http://127.0.0.1:8000", service.url)
        subprocess.run(["sh", "-c", command], check=True, env=os.environ | {"no_proxy": "*"})
        labels = [get(service, f"/items/{item}")["skin_tone_label"] for item in ("00042", "00043")]
        assert labels == ["darkest", "none"]
