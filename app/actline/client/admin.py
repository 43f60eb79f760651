"""The calls outside a control loop: describing, pushing, downloading, activating."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from actline.client.address import Address
from actline.client.errors import Unreachable, foreign_reply, refusal

if TYPE_CHECKING:
    import httpx

    from actline.policy.upload import Upload

Json = dict[str, Any]

CONNECT_SECONDS = 10
REPLY_SECONDS = 300  # The server compiles and checks a large model before it answers.


class Admin:
    def __init__(self, address: Address) -> None:
        self._address = address

    def describe(self) -> Json:
        """The active version's number, hash and interface."""
        return self._json("GET", "/policy")

    def push(
        self,
        upload: "Upload",
        force: bool = False,
        activate: bool = True,
        canary: float | None = None,
    ) -> Json:
        """Store new weights and serve them: to all, to none, or to a `canary` share of robots."""
        params: Json = {"force": force, "activate": activate}
        if canary is not None:
            params["canary"] = canary
        media = "application/json" if upload.kind == "layers" else "application/octet-stream"
        if upload.spec is None and not upload.external:
            headers = {"Content-Type": media}
            return self._json(
                "POST", "/weights", params=params, content=upload.model, headers=headers
            )
        files: list[tuple[str, Any]] = [("model", ("model", upload.model, media))]
        files += [("external", (name, data)) for name, data in upload.external.items()]
        if upload.spec is not None:
            files.append(("spec", ("spec.json", upload.spec, "application/json")))
        return self._json("POST", "/weights", params=params, files=files)

    def download(self, version: int | str = "active") -> bytes:
        """A version as one self-contained ONNX file."""
        return self.request("GET", f"/weights/{version}").content

    def versions(self) -> Json:
        return self._json("GET", "/weights")

    def activate(self, version: int, force: bool = False) -> Json:
        """Roll back or forward to a stored version."""
        return self._json("POST", f"/weights/{version}/activate", params={"force": force})

    def request(self, /, method: str, path: str, **options: Any) -> "httpx.Response":
        """Call any route of this policy with httpx's `options`. A failure is an ActlineError."""
        import httpx

        url = self._address.url
        try:
            reply = self._http.request(method, url + path, **options)
        except httpx.RequestError as error:
            raise Unreachable(f"cannot reach {url}: {error}") from error
        if not reply.is_success and reply.status_code != httpx.codes.NOT_MODIFIED:
            raise refusal(url, reply.status_code, reply.content)
        return reply

    def close(self) -> None:
        if http := self.__dict__.pop("_http", None):
            http.close()

    def _json(self, method: str, path: str, **options: Any) -> Json:
        reply = self.request(method, path, **options)
        try:
            return dict(reply.json())
        except (ValueError, TypeError):
            raise foreign_reply(self._address.url, reply.status_code, reply.content) from None

    @cached_property
    def _http(self) -> "httpx.Client":
        import httpx

        return httpx.Client(
            headers=self._address.headers,
            verify=self._address.tls or False,  # Plain HTTP need not load certificates.
            trust_env=False,  # Go where `act` goes: straight to the server, past HTTP_PROXY.
            timeout=httpx.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS),
        )
