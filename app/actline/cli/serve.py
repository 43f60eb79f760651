"""`actline serve` and `actline token`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from actline.policy.upload import read_upload
from actline.server.settings import DEFAULT_STORE, Settings
from actline.server.tokens import read_tokens, token_file


def serve(
    file: Path | None = None,
    *,
    spec: Path | None = None,
    force: bool = False,
    settings: Annotated[Settings | None, Parameter(name="*")] = None,
) -> None:
    """Serve policies over HTTP.

    Args:
        file: Layer specs or ONNX. It counts as a push unless the store has seen it before.
        spec: JSON that says what an ONNX file does not.
        force: Accept a file whose interface differs from the active version's.
    """
    # Serving never calls BLAS, whose threads would each take memory and spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from actline.server.run import run

    run(settings or Settings(), read_upload(file, spec) if file else None, force)


def token(
    role: Literal["admin", "robot"] | None = None, *, store: str = DEFAULT_STORE, json: bool = False
) -> None:
    """Print the tokens that a server generated.

    Args:
        role: Print this token alone.
        store: The server's store directory.
        json: Print JSON.
    """
    tokens = msgspec.structs.asdict(read_tokens(token_file(store)))
    if json:
        print(msgspec.json.encode({role: tokens[role]} if role else tokens).decode())
    elif role:
        print(tokens[role])
    else:
        print("\n".join(f"ACTLINE_{name.upper()}_TOKEN={value}" for name, value in tokens.items()))
