"""The one act path. Every transport decodes a request, hands it in here and encodes the outcome."""

import asyncio
from collections.abc import Callable
from functools import partial

from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.server.batcher import Batcher
from actline.server.catalog import Catalog, Deployment, no_policy
from actline.server.fleet import Fleet
from actline.server.jobs import Done
from actline.server.settings import Settings
from actline.wire import json
from actline.wire.http import Exchange
from actline.wire.messages import ActRequest, Answer

_COUNT_BEFORE_DECODING = 2**20


class ActPath:
    """Only the event loop calls it."""

    def __init__(self, catalog: Catalog, fleet: Fleet, settings: Settings) -> None:
        self._catalog = catalog
        self._fleet = fleet
        self._max_rows = settings.max_rows
        self._waiting_for_load: set[asyncio.Task[None]] = set()

    def decoder(self, exchange: Exchange, length: int) -> Callable[[bytes], ActRequest]:
        """What decodes a body of this length."""
        is_large = length > _COUNT_BEFORE_DECODING
        return partial(self._decode_large, exchange) if is_large else exchange.decode

    def submit(self, policy: str, request: ActRequest, arrived: float, done: Done) -> None:
        """Raise a refusal now, or call `done` later. `arrived` is the first byte's time."""
        deployment = self._catalog.deployments.get(policy) or self._catalog[policy]
        if batcher := deployment.loaded.get(self.choose(deployment, request)):
            batcher.submit(request, arrived, done)
        else:
            task = asyncio.create_task(self._submit_once_loaded(policy, request, arrived, done))
            self._waiting_for_load.add(task)
            task.add_done_callback(self._waiting_for_load.discard)

    async def act(self, policy: str, request: ActRequest, arrived: float) -> Answer:
        """`submit`, for coroutines."""
        future: asyncio.Future[Answer | Exception] = asyncio.get_running_loop().create_future()
        self.submit(
            policy, request, arrived, lambda o: None if future.done() else future.set_result(o)
        )
        if isinstance(outcome := await future, Exception):
            raise outcome
        return outcome

    def choose(self, deployment: Deployment, request: ActRequest) -> int:
        if self._fleet.is_left_behind:
            raise self._fleet.left_behind_error()
        state_version = request.state.version if request.state else None
        version = deployment.rollout.choose(request.version, state_version, request.robot)
        if version is None:
            raise no_policy(deployment.name)
        return version

    async def batcher_for(self, policy: str, request: ActRequest) -> Batcher:
        """The loaded version that would answer `request`, whose `obs` is not looked at."""
        deployment = self._catalog[policy]
        while True:
            version = self.choose(deployment, request)
            if version not in deployment.loaded:
                self._fleet.require_store()
            batcher = await deployment.batcher(version)
            if version == self.choose(deployment, request):  # No rollback came in between.
                return batcher

    def _decode_large(self, exchange: Exchange, body: bytes) -> ActRequest:
        """Refuse JSON that holds far too much before it becomes objects 30 times its size."""
        if json.is_json(body):
            loaded = self._catalog[exchange.policy].loaded.values()
            widest = max((_values_in_row(each.policy.interface) for each in loaded), default=1)
            if json.count_values(body) > 2 * self._max_rows * widest:
                message = f"The request holds more than the limit of {self._max_rows} rows"
                raise ActlineError(message, "too_many_rows", 413)
        return exchange.decode(body)

    async def _submit_once_loaded(
        self, policy: str, request: ActRequest, arrived: float, done: Done
    ) -> None:
        try:
            (await self.batcher_for(policy, request)).submit(request, arrived, done)
        except Exception as error:
            done(error)


def _values_in_row(interface: Interface) -> int:
    """The most commas and brackets that one row's JSON can need."""
    total = sum((action.choices or 0) + 1 for action in interface.actions)
    for tensor in (*interface.inputs, *interface.state):
        lists = 1
        for length in tensor.shape:
            total += lists
            lists *= length
        total += lists
    return total
