"""The store itself, on SQLite and on PostgreSQL."""

import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import event, select, text

from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.policy.upload import Artifact
from actline.store import schema
from actline.store.database import Database
from actline.store.edits import Candidate
from actline.store.policies import PolicyStore
from actline.store.rollout import Rollout
from tests.support.programs import Postgres


@pytest.fixture
def database(store_location):
    with closing(Database(store_location)) as opened:
        opened.migrate()
        yield opened


@pytest.fixture
def store(database):
    return PolicyStore(database, keep_versions=100)


def push(store, content, transition=Rollout.pushed):
    digest = sha256(content).hexdigest()
    candidate = Candidate(Artifact(content), Interface(inputs=(), actions=()), digest, digest)
    return store.push("arm", candidate, "test", transition, force=False)


def test_writers_on_separate_connections_take_turns(store, store_location):
    def push_alone(number):
        with closing(Database(store_location)) as own:
            return push(PolicyStore(own, 100), b"%d" % number).version

    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(push_alone, range(24)))
    assert sorted(versions) == list(range(1, 25))
    assert [store.weights("arm", v)[0] for v in versions] == [b"%d" % n for n in range(24)]


def test_servers_that_start_together_make_one_schema(store_location):
    def start(_):
        with closing(Database(store_location)) as own:
            own.migrate()
            with own.reading() as connection:
                return len(connection.execute(select(schema.store)).all())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [1] * 4


def test_a_sqlite_writer_shuts_out_other_processes_until_its_commit_returns(tmp_path):
    def is_locked():
        descriptor = os.open(tmp_path, os.O_RDONLY)
        try:
            return bool(fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)

    seen = []
    with closing(Database(str(tmp_path))) as database, database.transaction() as connection:
        event.listen(connection, "after_cursor_execute", lambda *_: seen.append(is_locked()))
    assert (seen, is_locked()) == ([True], False)


@pytest.mark.parametrize(
    ("setting", "default", "used"),
    [
        ("synchronous_commit", "off", "on"),
        ("synchronous_commit", "remote_apply", "remote_apply"),
        ("default_transaction_isolation", "serializable", "read committed"),
        ("lock_timeout", "0", "30s"),
        ("idle_in_transaction_session_timeout", "0", "20s"),
        ("tcp_user_timeout", "0", "20000"),
    ],
)
def test_postgresql_transactions_do_not_depend_on_defaults(postgres, setting, default, used):
    url = f"{postgres.url('postgres')}?options=-c{setting}%3D{default}"
    with closing(Database(url)) as database:
        for _ in range(8):  # psycopg prepares a statement once it has run five times.
            with database.transaction() as connection:
                assert connection.scalar(text(f"SHOW {setting.removeprefix('default_')}")) == used


def test_of_several_postgresql_hosts_a_standby_is_passed_over(postgres):
    with closing(Postgres()) as standby:
        with psycopg.connect(standby.url("postgres")) as connection:
            (folder,) = connection.execute("SHOW data_directory").fetchone()
        standby.crash()
        Path(folder, "standby.signal").touch()
        standby.start()
        hosts = "&".join(f"host=127.0.0.1:{each.port}" for each in (standby, postgres))
        with closing(Database(f"postgresql://actline@/postgres?{hosts}")) as database:
            assert database.rows(text("SHOW port")) == [{"port": str(postgres.port)}]


def test_a_push_that_fails_halfway_leaves_nothing(store, database):
    push(store, b"one")
    with database.transaction() as connection:
        connection.execute(text("ALTER TABLE actline_audit RENAME TO aside"))
    with pytest.raises(ActlineError, match="The store failed"):
        push(store, b"two")
    assert [each["version"] for each in store.versions("arm")] == [1]
    assert store.rollout("arm").newest == 1


def test_damaged_weights_are_never_read_or_activated_and_can_be_sent_again(store, database):
    push(store, b"one")
    push(store, b"two")
    with database.transaction() as connection:
        connection.execute(schema.weights.update().values(onnx=b"twO"))
    with pytest.raises(ActlineError, match="do not match their hash"):
        store.weights("arm", 2)
    with pytest.raises(ActlineError, match="version 1 are missing or do not match"):
        store.change("arm", "roll back", "test", Rollout.rolled_back)
    assert not push(store, b"two").is_new
    assert store.weights("arm", 2)[0] == b"two"


def test_migrations_run_once_and_a_failed_one_changes_nothing(store, database, monkeypatch):
    def add_column(connection):
        connection.execute(text("ALTER TABLE actline_audit ADD COLUMN extra TEXT"))

    push(store, b"one")
    released = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, add_column, add_column])
    with pytest.raises(ActlineError, match="extra"):
        database.migrate()
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, add_column])
    database.migrate()
    database.migrate()
    assert store.weights("arm", 1)[0] == b"one"
    monkeypatch.undo()
    with pytest.raises(ActlineError, match="Upgrade actline"):
        database.migrate()


def test_a_rollback_takes_the_room_that_was_set_aside_for_a_full_disk(tmp_path):
    def roll_back_if_there_is_room(rollout):
        if (tmp_path / "reserve").exists():
            raise ActlineError("The store's disk is full", "store_full", 507)
        return rollout.rolled_back()

    with closing(Database(str(tmp_path))) as database:
        database.migrate()
        store = PolicyStore(database, 100)
        push(store, b"one")
        push(store, b"two")
        assert store.change("arm", "back", "test", roll_back_if_there_is_room).rollout.active == 1
        push(store, b"three")
    assert (tmp_path / "reserve").stat().st_size == 2**18
