"""Follows the tutorial as a reader would: saves its files, makes its edits, types its commands."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.cli import ROOT, environment


def steps(page):
    """Each block after the one that installs dagflow, as its language, its file and its text."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"^```(\w+) ?(.*)\n((?s:.*?))^```$", text, re.M)[1:]


def edit(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] or line for line in lines if line[0] != sign) for sign in "+-")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.long
def test_each_command_prints_what_the_tutorial_shows(tmp_path, program):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = environment(OPENAI_API_KEY="dummy", PATH=path)

    def typed(command):
        shell = [program("bash"), "-c", command]
        done = subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    for language, file, text in steps("tutorial.md"):
        if language == "python":
            (tmp_path / file).write_text(text, encoding="utf-8")
        elif language == "diff":
            edit(tmp_path / file, text)
        else:
            for command, shown in re.findall(r"^\$ (.*)\n([^$]*)", text, re.M):
                printed = "".join(typed(command))
                ours = r"^(?:Looking up|Paying|The picnic|It crashed|It is paused).*\n"
                assert "".join(re.findall(ours, printed, re.M)) == shown, printed

    assert typed("python -c 'import picnic; print(picnic.model.name)'")[0] == "gpt-6-luna\n"
    assert "weather" in (tmp_path / "sunday.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["tutorial.zh.md"])
def test_a_translation_has_the_same_code(page):
    def code(page):
        return [re.sub(r"  # .*", "", "\n".join(step)) for step in steps(page)]

    assert code(page) == code("tutorial.md")
