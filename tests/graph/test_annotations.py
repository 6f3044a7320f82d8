"""Annotations that name a type too early, or one that only a type checker imports."""

import runpy
import sys

# From 3.14 they need no such line, and are evaluated by whatever reads them.
PROGRAM = (
    "from __future__ import annotations\n" * (sys.version_info < (3, 14))
    + """
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dagflow import Agent, Run, flow, run, task
from dagflow.models import FakeModel, ToolCall

if TYPE_CHECKING:
    from decimal import Decimal


@task(cache=True)
def price(amount: Decimal, more: list[Decimal] = ()) -> Bill:
    return Bill(amount)


@flow
def shop(amount: Decimal) -> Decimal:
    return price(amount)


def total(bill: Bill) -> Decimal:
    return bill.amount


model = FakeModel([ToolCall(name="total", arguments={"bill": {"amount": 4}}), "Done."])


@dataclass
class Bill:
    amount: int


runs = [Run(shop(3), journal=journal, id=id) for id in ("first", "first", "second")]
bills = [each.result() for each in runs]
run(Agent("a", model=model, tools=[total])("Go."))
"""
)


def test_tasks_flows_and_tools_take_them(tmp_path):
    (path := tmp_path / "shop.py").write_text(PROGRAM)
    made = runpy.run_path(str(path), {"journal": tmp_path / "runs.db"})
    assert made["bills"] == [made["Bill"](3)] * 3
    assert made["runs"][-1].nodes["shop/price"].reason == "cached"
    assert made["model"].requests[-1].prompt == "4"
