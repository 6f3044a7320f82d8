"""Runs ruff on text. It only reads the code, and no project's settings apply."""

from __future__ import annotations

import json
import subprocess

from pydantic import Field

from dagflow._errors import DagflowError, MissingExtra
from dagflow._extras import require
from dagflow.models._messages import Data
from dagflow.workers._results import Issue

MAX_ISSUES = 30  # For each block, errors first.
_SECONDS = 30
# Likely bugs and security faults, and no style. Tests assert, and may import everything.
_RULES = ("--select=E7,E9,F,B,S,PLE", "--ignore=S101,F403,F405,E701,E702,E731,E741")
_ERRORS = ("invalid-syntax", "E9", "F50", "F7", "F82", "PLE")


class Linted(Data):
    issues: list[Issue]
    ran: bool
    notes: list[str] = Field(default_factory=list)


def lint(sources: dict[str, str]) -> Linted:
    try:
        ruff = require("ruff.__main__", "workers").find_ruff_bin()
    except MissingExtra as error:
        return Linted(issues=[], ran=False, notes=[f"Not linted: {error}"])
    issues, notes = [], []
    for where, code in sources.items():
        found = sorted(_check(ruff, where, code), key=lambda issue: issue.severity != "error")
        issues += found[:MAX_ISSUES]
        if len(found) > MAX_ISSUES:
            notes.append(f"ruff found {len(found) - MAX_ISSUES} more issues in {where}")
    return Linted(issues=issues, ran=True, notes=notes)


def _check(ruff: str, where: str, code: str) -> list[Issue]:
    options = ("--isolated", "--no-cache", "--ignore-noqa", "--exit-zero", "--output-format=json")
    done = subprocess.run(
        [ruff, "check", *options, *_RULES, "--target-version=py313", "-"],
        input=code.encode(errors="replace"),
        capture_output=True,
        timeout=_SECONDS,
    )
    if done.returncode:
        raise DagflowError(f"ruff failed: {done.stderr.decode(errors='replace').strip()}")
    issues = []
    for entry in json.loads(done.stdout):
        rule = entry["code"] or "invalid-syntax"
        issues.append(
            Issue(
                severity="error" if rule.startswith(_ERRORS) else "warning",
                line=min(entry["location"]["row"], code.count("\n")),
                message=f"{rule} {entry['message']}",
                where=where,
                found_by="ruff",
            )
        )
    return issues
