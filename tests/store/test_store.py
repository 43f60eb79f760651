"""The store itself, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256

import pytest
from sqlalchemy import select, text

from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.policy.upload import Artifact
from actline.store import schema
from actline.store.database import Database
from actline.store.edits import Candidate
from actline.store.policies import PolicyStore
from actline.store.rollout import Rollout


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
