"""Beyond one process: an HTTP service, another service as a worker, and a Temporal cluster."""

from dagflow.cluster._remote import remote
from dagflow.cluster._service import app, serve
from dagflow.cluster._temporal import Temporal

__all__ = ["Temporal", "app", "remote", "serve"]
