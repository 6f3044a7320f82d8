"""Decides what runs next and what a failure means. It has no IO, clock or callables."""

from dagflow._scheduler.queues import Pool, Worker
from dagflow._scheduler.scheduler import Change, Scheduler
from dagflow._scheduler.vertex import State, Vertex

__all__ = ["Change", "Pool", "Scheduler", "State", "Vertex", "Worker"]
