"""`unhide` and `unsave`, from the request to the exported log."""

import polars as pl

from tests.running import eventually, run


def test_an_undo_changes_lists_and_takes_back_only_what_was_done_on_the_same_list(service, tmp_path):
    answer = service.related("00001", user_id="u", policy="utility")
    slip, regret, again, saved = (item["id"] for item in answer["items"][:4])
    here = {"request_id": answer["request_id"]}

    def send(*events):
        batch = [
            {"event_id": f"e{n}", "type": kind, "user_id": "u", "item_id": item, **more}
            for n, kind, item, more in events
        ]
        return service.http.post("/events", json={"events": batch}).raise_for_status().json()["accepted"]

    def listed():
        return {slip, regret, again} & set(service.ids("00001", user_id="u", policy="utility", preview=True))

    hides = (1, "hide", slip, here), (2, "hide", regret, here)
    assert send(*hides, (3, "hide", again, here), (4, "unhide", again, here), (5, "hide", again, here)) == 5
    assert listed() == set()
    assert send((6, "unhide", slip, here), (7, "unhide", regret, {})) == 2
    late = 8, "hide", regret, {"ts": "2020-01-01T00:00:00Z"}
    assert send(*hides, late, (9, "save", saved, here), (10, "unsave", saved, here)) == 3
    assert listed() == {slip, regret}

    out, unmatched = tmp_path / "log.parquet", tmp_path / "log.unmatched.parquet"
    eventually(lambda: "20 rows" in run("logs", "--data", service.data, "--out", out).stdout)
    log = pl.read_parquet(out)
    assert (log.filter(hide=1)["item_id"].to_list(), log["save"].sum()) == ([regret, again], 0)
    assert sorted(pl.read_parquet(unmatched)["type"]) == ["hide", "unhide"]
    assert {file.stat().st_mode & 0o777 for file in (out, unmatched)} == {0o600}
