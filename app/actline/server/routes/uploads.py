"""Reads the body of a push, in any of its three forms."""

import asyncio

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from actline.errors import ActlineError
from actline.policy.upload import Upload
from actline.server.routes.common import headers_of, stream_body
from actline.wire.http import RAW, media_type
from actline.wire.json import is_json

MULTIPART = "multipart/form-data"


async def read_upload(request: Request, limit: int) -> Upload:
    body = stream_body(request, limit)
    content_type = media_type(headers_of(request))
    if content_type != MULTIPART:
        model = await asyncio.to_thread(b"".join, [chunk async for chunk in body])
        # An ONNX file opens with the byte 8, so plain `curl --data-binary` can send either.
        is_onnx = model.startswith(b"\x08") or (content_type == RAW and not is_json(model))
        return Upload(model, "onnx" if is_onnx else "layers")
    parser = MultiPartParser(request.headers, body, max_part_size=limit)
    parser.spool_max_size = limit  # It is about to be read whole, and /tmp may be full or small.
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise ActlineError(f"The multipart body is malformed: {error}", "bad_request") from None
    try:
        return await _from_form(form)
    finally:
        await form.close()


async def _from_form(form: FormData) -> Upload:
    named: dict[str, bytes] = {}
    external: dict[str, bytes] = {}
    for field, part in form.multi_items():
        if field in ("model", "spec"):
            files, name = named, field
        elif isinstance(part, UploadFile):
            files, name = external, part.filename or field
        else:
            message = f"The form field {field!r:.70} is neither `model`, `spec` nor a data file"
            raise ActlineError(message, "bad_request")
        if name in files:
            raise ActlineError(f"The form has {name!r:.70} twice", "bad_request")
        files[name] = part.encode() if isinstance(part, str) else await part.read()
    if "model" not in named:
        raise ActlineError("The form has no `model` part", "bad_request")
    model = named["model"]
    return Upload(model, "layers" if is_json(model) else "onnx", named.get("spec"), external)
