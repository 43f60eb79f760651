"""Every setting of `actline serve`. Each is a flag and an `ACTLINE_*` variable."""

from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

DEFAULT_STORE = "actline-store"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str = "127.0.0.1"
    """The address to listen on. Anything but loopback needs tokens."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on; 0 takes a free one."""
    store: str = DEFAULT_STORE
    """A directory (SQLite) or a postgresql:// URL."""
    workers: PositiveInt = 1
    """Serving processes. Use one for each core."""

    admin_token: Annotated[str | None, Field(repr=False)] = None
    """May do everything. Prefer the variable: other users can read a command line."""
    robot_token: Annotated[str | None, Field(repr=False)] = None
    """May act, read the interface and metrics, and download the version routed to it."""
    public_act: bool = False
    """Let anyone act without a token."""
    ssl_certfile: FilePath | None = None
    """Serve TLS with this certificate chain."""
    ssl_keyfile: FilePath | None = None
    """The certificate's private key."""

    max_act_bytes: PositiveInt = 64 * 2**20
    """The largest act request."""
    max_rows: PositiveInt = 65_536
    """The most rows in one act request."""
    max_weights_bytes: PositiveInt = 512 * 2**20
    """The largest push."""
    max_experience_bytes: PositiveInt = 16 * 2**20
    """The largest chunk of experience."""
    max_receiving_bytes: PositiveInt = 256 * 2**20
    """A worker's room for large act requests that are arriving. Experience has as much again."""
    max_header_bytes: PositiveInt = 64 * 2**10
    """The largest request head."""
    max_queue_ms: PositiveFloat = 500
    """Answer 503 beyond this much waiting work, or a fifth of it if the queue never empties."""
    stall_seconds: PositiveFloat = 20
    """Drop a connection that stops sending its request or reading its reply for this long."""
    keep_alive_seconds: PositiveFloat = 90
    """Close a connection that is idle for this long."""

    check_seconds: PositiveInt = 60
    """Refuse a push that takes longer to compile and try."""
    check_memory_bytes: PositiveInt = 2 * 2**30
    """Refuse a push that needs more memory than this plus 16 times its size."""
    keep_versions: PositiveInt = 1000
    """Prune older versions, except those in use, labelled or the rollback target."""
    keep_experience_bytes: PositiveInt = 4 * 2**30
    """Drop a policy's oldest experience beyond this."""
    spare_versions: PositiveInt = 4
    """Versions of a policy kept loaded for pinned requests, beside those in use."""

    advertise_url: str | None = None
    """Where other replicas reach this one. Default: its own address and port."""
    max_staleness_seconds: PositiveFloat = 10
    """Stop acting when cut off from a store that another replica has reached for this long."""
    drain_seconds: NonNegativeInt = 0
    """After SIGTERM, go on serving but report unready for this long."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """auto: text on a terminal, otherwise JSON lines."""

    @property
    def is_private(self) -> bool:
        """Whether only this machine can reach the server and its store."""
        try:
            loopback = ip_address(self.host).is_loopback
        except ValueError:
            loopback = self.host == "localhost"
        return loopback and "://" not in self.store
