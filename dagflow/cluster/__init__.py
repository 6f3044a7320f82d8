"""Beyond one process: an HTTP service, another service as a worker, and a Temporal cluster."""

from dagflow._service import app, serve
from dagflow._service.remote import remote
from dagflow._service.user import User
from dagflow._temporal import Temporal

__all__ = ["Temporal", "User", "app", "remote", "serve"]
