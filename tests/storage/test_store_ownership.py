"""A data folder belongs to one store."""

import shutil
import sqlite3
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from evenrank.catalog.keys import key_of
from evenrank.cli import app
from evenrank.engine.settings import Settings
from evenrank.errors import InputError, Unavailable
from evenrank.jobs import migrate as migration
from evenrank.jobs.adopt import adopt_store
from evenrank.jobs.migrate import migrate
from evenrank.storage.open_store import open_store
from evenrank.storage.records import encode
from tests.redis_store import open_redis
from tests.running import Redis, Service, eventually, run
from tests.storage.test_store_contract import FIRST_FORMAT, event, stored

SQLITE, USER = Settings(), "someone-in-particular"


@pytest.fixture
def on_redis(redis_server):
    return Settings(redis_url=redis_server.url)


@pytest.fixture
def other_redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("other-redis")) as server:
        yield server


def hide(folder, settings, user=USER):
    with closing(open_store(folder, settings)) as store:
        store.add_events([event(user, "hide", user)])


def hidden(folder, settings, user=USER):
    with closing(open_store(folder, settings)) as store:
        return len(store.users([user])[0].hidden)


def is_named_in(folder):
    return any(USER.encode() in file.read_bytes() for file in folder.iterdir() if file.is_file())


def test_a_folder_with_sqlite_data_is_refused_on_redis_until_it_is_moved(data, on_redis, redis_server):
    hide(data, SQLITE)
    with pytest.raises(InputError, match="evenrank migrate"):
        open_store(data, on_redis)
    with pytest.raises(InputError, match="erasure in Redis would miss"):
        adopt_store(data, on_redis)
    assert redis_server.client.dbsize() == 0 and is_named_in(data)
    migrate(data, on_redis)
    assert hidden(data, on_redis) == 1 and not is_named_in(data)
    assert migrate(data, on_redis).records == {}


@pytest.mark.parametrize(
    "command",
    ["logs --out log.csv", "train", "evaluate", "export --out lists.csv", "rollback model",
     "rollback catalog",
     "build catalog.parquet", "simulate --out log.csv"],
)  # fmt: skip
def test_every_command_refuses_a_moved_folder_without_its_url(data, built_synthetic, command, monkeypatch):
    (data / "store.json").write_text('{"kind": "redis", "identity": "1234", "format": 1}')
    shutil.copy(built_synthetic / "catalog.parquet", data.parent)
    monkeypatch.chdir(data.parent)
    with pytest.raises(InputError, match="set EVENRANK_REDIS_URL"):
        CliRunner().invoke(app, [*command.split(), "--data", "data"], catch_exceptions=False)


def test_a_new_replica_joins_with_a_fresh_or_a_copied_folder(data, on_redis, tmp_path, other_redis):
    (fresh := tmp_path / "fresh").mkdir()
    built_without_the_url = shutil.copytree(data, tmp_path / "built")
    hide(data, on_redis)
    for folder in (fresh, built_without_the_url, shutil.copytree(data, tmp_path / "copied")):
        assert hidden(folder, on_redis) == 1
        with pytest.raises(InputError, match="emptied, or is another server"):
            open_store(folder, Settings(redis_url=other_redis.url))
    hide(None, Settings(redis_url=other_redis.url))
    with pytest.raises(InputError, match="another store"):
        open_store(data, Settings(redis_url=other_redis.url))


def test_replicas_that_start_together_agree_on_the_identity(on_redis):
    def identity(_):
        with closing(open_store(None, on_redis)) as store:
            store.verify()
            return store.identity

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(identity, range(6)))) == 1


@pytest.mark.parametrize("loss", ["deleted", "truncated", "replaced"])
def test_a_lost_sqlite_store_is_refused_until_another_is_adopted(data, tmp_path, loss, on_redis):
    hide(data, SQLITE)
    (file := data / "store.sqlite").unlink()
    if loss == "truncated":
        file.touch()
    elif loss == "replaced":
        hide(tmp_path, SQLITE, "another")
        shutil.copy(tmp_path / "store.sqlite", file)
    for settings in (on_redis, SQLITE, SQLITE):
        with pytest.raises(InputError, match=r"lost its store.*adopt-store"):
            open_store(data, settings)
    assert adopt_store(data, SQLITE) == (loss != "replaced")
    assert hidden(data, SQLITE) == 0


def test_a_backup_of_its_own_sqlite_store_is_accepted(data, tmp_path):
    hide(data, SQLITE)
    with (
        closing(sqlite3.connect(data / "store.sqlite")) as db,
        closing(sqlite3.connect(tmp_path / "b")) as copy,
    ):
        db.backup(copy)
    (tmp_path / "b").replace(data / "store.sqlite")
    assert hidden(data, SQLITE) == 1


def test_a_store_emptied_under_a_service_degrades_lists_and_refuses_writes(data, store_env, request):
    settings = Settings(redis_url=store_env.get("EVENRANK_REDIS_URL", ""))
    events = {"events": [{"event_id": "e", "type": "hide", "user_id": "u", "item_id": "00002"}]}
    with Service(data, env=store_env) as service:
        assert not service.related("00001", user_id="u")["degraded"]
        assert service.http.delete("/items/00003").is_success
        if store_env:
            (redis := request.getfixturevalue("redis_server").client).flushall()
        else:
            (data / "store.sqlite").unlink()
        assert service.http.post("/events", json=events).status_code == 503
        assert service.related("00001", user_id="u")["degraded"]
        eventually(lambda: "store_down" in service.output())
        for _ in range(5):  # over several of the worker's looks at the store
            time.sleep(0.1)
            assert service.related("00001")["degraded"]
        assert [service.http.delete(path).status_code for path in ("/items/00002", "/users/u")] == [503, 503]
        assert service.http.get("/items/00003").status_code == 404
    assert redis.dbsize() == 0 if store_env else not (data / "store.sqlite").exists()
    refused = run("serve", "--data", data, "--port", 0, env=store_env, check=False)
    assert refused.returncode and "adopt-store" in refused.stderr
    done = CliRunner().invoke(app, ["adopt-store", "--data", str(data)], env=store_env)
    assert "which is empty" in done.output and hidden(data, settings) == 0


def test_a_move_empties_the_old_redis_and_other_replicas_follow(data, on_redis, redis_server, other_redis):
    hide(data, on_redis)
    replica, new = shutil.copytree(data, data.with_name("replica")), Settings(redis_url=other_redis.url)
    redis_server.client.set("another-program", 1)
    assert migrate(data, on_redis, on_redis.redis_url).records == {} and hidden(data, on_redis) == 1
    migrate(data, new, on_redis.redis_url)
    assert redis_server.client.keys() == [b"another-program"]
    with pytest.raises(InputError, match="emptied"):
        open_store(replica, on_redis)
    assert hidden(data, new) == hidden(replica, new) == 1


@pytest.mark.parametrize("step", ["copy", "note"])
def test_an_interrupted_move_is_not_served_and_revives_nobody(data, on_redis, monkeypatch, step):
    hide(data, SQLITE)
    hide(data, SQLITE, "stays")
    owner, name = (migration, "copy_store") if step == "copy" else (migration.ownership, "record_owner")
    original = getattr(owner, name)

    def then_stop(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, then_stop)
        migrate(data, on_redis)
    with pytest.raises(InputError, match="has not finished"):
        open_store(None, on_redis)
    if step == "copy":  # the folder still works on SQLite
        with closing(open_store(data, SQLITE)) as store:
            store.erase(USER, 200.0)
    migrate(data, on_redis)
    with closing(open_store(data, on_redis)) as store:
        users = {one.user_id for one in stored(store.events())}
    assert users == ({"stays"} if step == "copy" else {"stays", USER}) and not is_named_in(data)


def test_a_service_on_the_old_redis_cannot_write_during_a_move(on_redis):
    with closing(open_store(None, on_redis)) as served, closing(open_store(None, on_redis)) as moving:
        moving.suspend()
        with pytest.raises(Unavailable, match="being moved"):
            served.add_events([event(1)])
        moving.establish()
        assert served.add_events([event(1)]) == [True]


class TestFoldersOfTheFirstRelease:
    @pytest.fixture
    def old(self, tmp_path):
        """With SQLite data, in which u1 has hidden two items."""
        with tarfile.open(Path(__file__).parents[1] / "released/0.1.0-sqlite.tar.xz") as archive:
            archive.extractall(tmp_path / "old")
        return tmp_path / "old/data"

    def note_move(self, folder, redis, at):
        """What that release's `migrate` left in the folder, and noted in Redis."""
        (folder / "served-with-redis").touch()
        redis.set("evenrank:format", 1)
        for step in ("begun", "store"):
            redis.zadd("evenrank:{journal:migration}:order", {step: int(at * 1e6)})
            redis.hset("evenrank:{journal:migration}:bodies", step, "20270105-185432-389f50 from SQLite")

    def last_list(self, folder):
        with closing(sqlite3.connect(folder / "store.sqlite")) as db:
            return db.execute("SELECT max(ts) FROM lists").fetchone()[0]

    def test_one_with_sqlite_data_has_to_be_moved(self, old, on_redis):
        before = (old / "store.sqlite").read_bytes()
        with pytest.raises(InputError, match="evenrank migrate"):
            open_store(old, on_redis)
        assert (old / "store.sqlite").read_bytes() == before
        migrate(old, on_redis)
        assert hidden(old, on_redis, "u1") == 2 and not list(old.glob("store.sqlite*"))

    def test_one_that_it_moved_loses_the_copy_left_behind(self, old, on_redis, redis_server):
        self.note_move(old, redis_server.client, self.last_list(old) + 600)
        with pytest.raises(InputError, match="are in Redis"):
            open_store(old, SQLITE)
        open_store(old, on_redis).close()
        assert not list(old.glob("store.sqlite*")) and not (old / "served-with-redis").exists()

    @pytest.mark.parametrize("history", ["never moved", "written since"])
    def test_sqlite_data_that_redis_may_lack_is_kept(self, old, on_redis, redis_server, history):
        self.note_move(old, redis_server.client, self.last_list(old) - 1)
        if history == "never moved":
            redis_server.client.delete("evenrank:{journal:migration}:order")
        with pytest.raises(InputError, match="that Redis may lack"):
            open_store(old, on_redis)
        adopt_store(old, SQLITE)
        assert hidden(old, SQLITE, "u1") == 2

    def test_one_that_it_served_on_redis_is_refused_an_empty_one(self, old, on_redis):
        (old / "store.sqlite").unlink()
        (old / "served-with-redis").touch()
        for _ in range(2):
            with pytest.raises(InputError, match="emptied"):
                open_store(old, on_redis)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_saves_and_hides_of_the_first_release_get_their_times(kind, tmp_path, redis_server):
    """The events of one hide and one save had expired."""
    user, kept = (
        key_of("u"),
        [event(1, item="b", ts=20.0), event(2, item="a", ts=30.0), event(3, "hide", item="h")],
    )
    saves, hides = ("".join(event(0, item=item).item_digits() for item in items) for items in ("xba", "gh"))
    if kind == "redis":
        prefix, client = "evenrank:{0}:", redis_server.client
        client.mset({"evenrank:format": 1, f"{prefix}state:{user}": f"{saves}|{hides}"})
        client.zadd(f"{prefix}users", {user: 0})
        client.zadd(f"{prefix}events:{user}", {encode(one): one.ts for one in kept})
    else:
        with closing(sqlite3.connect(tmp_path / "store.sqlite", isolation_level=None)) as db:
            db.executescript(FIRST_FORMAT)
            db.execute("INSERT INTO users VALUES (?, ?, ?)", (user, saves, hides))
            db.executemany(
                "INSERT INTO events VALUES (NULL, ?, ?, ?)", [(user, e.ts, encode(e)) for e in kept]
            )

    def state():
        (found,), names = store.users(["u"]), {key_of(name): name for name in "xbagh"}
        return "".join(map(names.get, found.saves)), "".join(sorted(map(names.get, found.hidden)))

    with closing(
        open_redis(redis_server.url, 5) if kind == "redis" else open_store(tmp_path, SQLITE)
    ) as store:
        assert state() == ("ba", "gh")
        store.add_events([event(4, "unhide", item="g", ts=50.0), event(5, "unhide", item="h", ts=50.0)])
        store.expire(25.0)
        assert state() == ("a", "h")


def test_a_catalog_is_not_built_again_into_an_emptied_redis(built_synthetic, redis_server, tmp_path):
    env = {"EVENRANK_REDIS_URL": redis_server.url, "EVENRANK_RETRIEVAL": "redis"}
    data = "--data", str(tmp_path / "new")
    build = "build", str(built_synthetic / "catalog.parquet"), *data
    CliRunner().invoke(app, build, env=env, catch_exceptions=False)
    redis_server.client.flushall()
    for command in (build, ("rollback", "catalog", *data)):
        with pytest.raises(InputError, match="emptied"):
            CliRunner().invoke(app, command, env=env, catch_exceptions=False)
    assert redis_server.client.dbsize() == 0
