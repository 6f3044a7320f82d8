"""Every public name, signature, flag and route. Changing a line needs a changelog entry.

To renew the list after an addition: python -m tests.test_surface > tests/samples/surface.txt
"""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys

import pytest
import typer
from pydantic import BaseModel

from dagflow._cli import app
from dagflow._context import Current
from dagflow._engine.simulation import Prediction
from dagflow._evaluation.result import Evaluation
from dagflow._evaluation.rows import Row
from dagflow._evaluation.summary import Difference, Summary
from dagflow._graph.spec import Options
from dagflow._graph.tasks import Declaration
from dagflow._history import records
from dagflow._runs.run import RunOptions
from dagflow._service import routes
from dagflow._tools.declared import ToolOptions
from dagflow._views import CriticalPath, Timeline
from tests.support.cli import ROOT, environment

SUBMODULES = ("models", "workers", "patterns", "scorers", "cluster")
MODULES = ["dagflow", *(f"dagflow.{name}" for name in SUBMODULES)]
# Users get these from public calls, and never import them.
RETURNED = [
    *(Current, Prediction, CriticalPath, Timeline, records.NodeRecord, records.Failure),
    *(Evaluation, Row, Summary, Difference),
    *(records.Progress, records.Span, records.Usage, records.RunUsage),
]


def exported():
    for module in map(importlib.import_module, MODULES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def call(name, function):
    """With defaults but not annotations, which may widen."""
    bare = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and not parameter.name.startswith("_"):
            default = parameter.default
            plain = default is parameter.empty or type(default) in (int, float, str, bool, tuple)
            shown = default if plain or default is None else ...
            bare.append(parameter.replace(annotation=parameter.empty, default=shown))
    return f"{name}{inspect.Signature(bare)}".replace("Ellipsis", "...")


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("dagflow")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    return {name: inspect.getattr_static(kind, name) for name in sorted(names - {*fields(kind)})}


def fields(kind):
    if issubclass(kind, BaseModel):
        return [*kind.model_fields]
    found = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in found if not field.name.startswith("_")]


def python_lines():
    for name, thing in [*exported(), *((kind.__name__, kind) for kind in RETURNED)]:
        if not inspect.isclass(thing):
            yield call(name, thing)
            continue
        if fields(thing):
            yield f"{name}: {', '.join(fields(thing))}"
        elif issubclass(thing, Exception):
            bases = [b.__name__ for b in thing.__mro__[1:-2] if not b.__name__.startswith("_")]
            yield f"{name} < {', '.join(bases)}"
        else:
            made_by_users = thing not in RETURNED and thing.__name__ not in ("Node", "Task")
            yield call(name, thing.__init__) if made_by_users else name
        for member in members(thing):
            value = getattr(thing, member)
            yield call(f"{name}.{member}", value) if callable(value) else f"{name}.{member}"
    for options in (Options, Declaration, RunOptions, ToolOptions):
        yield f"{options.__name__}: {', '.join(sorted(options.__optional_keys__))}"


def command_lines():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            default = f" = {parameter.default}" if parameter.default not in (None, False) else ""
            variable = f" ${parameter.envvar}" if parameter.envvar else ""
            yield f"dagflow {name} {' '.join(parameter.opts)}{default}{variable}"


def route_lines():
    api = routes.make_api().openapi()
    for path, methods in api["paths"].items():
        for method, route in methods.items():
            names = [each["name"] for each in route.get("parameters", ()) if each["in"] != "path"]
            yield " ".join([method.upper(), path, *names])
    for body in ("Submission", "Approval", "Rejection"):
        yield f"{body}: {', '.join(api['components']['schemas'][body]['properties'])}"


def surface():
    return [*python_lines(), *command_lines(), *route_lines()]


def test_the_surface_is_as_promised():
    promised = (ROOT / "tests/samples/surface.txt").read_text(encoding="utf-8")
    assert surface() == promised.splitlines()


@pytest.mark.parametrize("name", dict(exported()))
def test_a_public_name_has_a_docstring_and_is_in_the_reference(name):
    thing = dict(exported())[name]
    assert thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    for member in members(thing) if inspect.isclass(thing) else ():
        value = getattr(thing, member)
        assert value is None or inspect.getdoc(value), member
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert re.search(rf"`{name.rpartition('.')[2]}[`(]", reference)


def test_every_flag_is_in_the_manual():
    manual = (ROOT / "docs/cli.md").read_text(encoding="utf-8")
    flags = {flag for line in command_lines() for flag in re.findall(r"--[\w-]+", line)}
    assert {flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)} == set()


@pytest.mark.parametrize("checker", [["mypy", "--strict"], ["pyright"]], ids=lambda c: c[0])
@pytest.mark.long
def test_a_users_file_gets_its_types(checker, program):
    """Each `type: ignore` in it marks a mistake, and an unused one is an error."""
    if checker == ["pyright"]:
        program("node")
        checker = [*checker, "--pythonpath", sys.executable]
    command = [sys.executable, "-m", *checker, ROOT / "tests/support/typed_user.py"]
    env = environment(PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("line", "allowed"), [("from dagflow import Run, task", []), ("import dagflow._cli", ["rich"])]
)
def test_importing_dagflow_loads_nothing_heavy(line, allowed):
    heavy = "{'openai', 'networkx', 'pydantic', 'rich', 'temporalio'}"
    script = f"import sys; {line}; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{allowed}\n"


if __name__ == "__main__":
    print("\n".join(surface()))
