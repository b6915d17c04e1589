"""ASGI middleware that restricts the server to local clients, and converts input errors to responses."""

from http import HTTPStatus
from json import JSONDecodeError

from monailabel.interfaces.exception import MONAILabelException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from wsseg.errors import InputError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
# `/` and `/docs` load scripts from the internet, and `/proxy` forwards requests to other servers.
DISABLED_ROUTES = ("", "docs", "proxy")


class LocalOriginMiddleware:
    """Responds with status 403 to remote clients, cross-origin requests, and other host names (DNS rebinding).

    It also responds to `DISABLED_ROUTES`, with a fixed message.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = _intercept_request(Request(scope)) if scope["type"] == "http" else None
        handler = response or self.app
        await handler(scope, receive, send)


class ErrorResponseMiddleware:
    """Responds to invalid input with status 400 and the error's message, instead of MONAI Label's status 500."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except (InputError, JSONDecodeError, MONAILabelException) as error:
            response = JSONResponse({"detail": getattr(error, "msg", str(error))}, HTTPStatus.BAD_REQUEST)
            await response(scope, receive, send)


def _intercept_request(request: Request) -> Response | None:
    """Return the response to a request that must not reach the app, or None."""
    if _is_cross_origin(request) or not _is_loopback(request):
        message = "This server accepts only same-origin requests from localhost."
        return JSONResponse({"detail": message}, HTTPStatus.FORBIDDEN)
    if request.url.path.split("/")[1] in DISABLED_ROUTES:
        return JSONResponse({"detail": "This is wsseg's MONAI Label server. Connect 3D Slicer to this address."})
    return None


def _is_loopback(request: Request) -> bool:
    if request.client is None:
        return False
    return request.client.host in LOOPBACK_HOSTS and request.url.hostname in LOOPBACK_HOSTS


def _is_cross_origin(request: Request) -> bool:
    server_origin = f"{request.url.scheme}://{request.url.netloc}"
    request_origin = request.headers.get("origin", server_origin)
    return request_origin != server_origin or request.headers.get("sec-fetch-site") == "cross-site"
