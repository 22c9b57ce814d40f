"""The first two tutorials, run from their own pages with a tiny encoder and few readers."""

import re
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from local_flower import wait_until
from local_gateway import FEDNEWS

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
DOCUMENTED_ADDRESS = "127.0.0.1:8470"


def blocks(page, language):
    """Return the tutorial's code blocks in this language."""
    return re.findall(f"```{language}\n(.*?)```", (TUTORIALS / page).read_text("utf-8"), re.S)


def commands(page):
    """Return the arguments of each `fednews` command in the tutorial."""
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("fednews ")]


def labels(output):
    """Return the words that begin each row of the output's tables, without the figures."""
    return re.findall(r"^ ([a-z][a-z, ]*?)  ", output, re.M)


@contextmanager
def running_server(words):
    """Run this `fednews serve` command on a free port, and yield its first line of output."""
    command = [FEDNEWS, *words, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline()
        finally:
            server.terminate()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_run_prints_the_rows_that_its_tutorial_explains(fednews, encoder, capsys):
    page = "first-run.md"
    smaller = {"generate": ["--readers", 200], "simulate": ["--encoder", encoder]}
    printed = "".join(fednews(*words, *smaller.get(words[0], [])) for words in commands(page))
    assert labels(printed) == labels("".join(blocks(page, "text")))
    assert "Run written to runs/first" in printed

    [program] = blocks(page, "python")
    exec(program.replace("resolve(", f"resolve(encoder={encoder!r}, "), {})
    assert capsys.readouterr().out.startswith("ε = 0.5\nAUC = 0.")


def test_four_devices_get_a_feed_and_train_as_their_tutorial_says(fednews, encoder, capsys):
    page = "feed-in-an-app.md"
    generate, serve, tokens, status = commands(page)
    feed_program, round_program = blocks(page, "python")
    serving_text, feed_text, round_text, status_text = blocks(page, "text")

    fednews(*generate)
    with running_server([*serve, "--encoder", encoder]) as first_line:
        address = first_line.split()[-1]
        assert first_line == serving_text.replace(DOCUMENTED_ADDRESS, address)

        def output_of(program):
            exec(program.replace(DOCUMENTED_ADDRESS, address), {})
            return capsys.readouterr().out

        *issue, redirection, token_file = tokens
        assert redirection == ">"
        Path(token_file).write_text(fednews(*issue))

        # Which headlines are shown depends on the encoder.
        headline = re.compile(r"^(Clicked|Next): .+", re.M)
        assert headline.sub(r"\1", output_of(feed_program)) == headline.sub(r"\1", feed_text)
        assert output_of(round_program) == round_text

        def status_is_as_documented():
            printed = [line.split() for line in fednews(*status).splitlines()]
            return all(line.split() in printed for line in status_text.splitlines())

        wait_until(status_is_as_documented, 30, "the status that the tutorial shows")
