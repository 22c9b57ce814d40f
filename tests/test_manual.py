"""The docs' examples, run as written but on small data, and a built wheel outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from fednews.simulations.benchmark.grid import Grid
from fednews.simulations.mind import read_news

PROJECT = Path(__file__).parents[1]
README = PROJECT / "README.md"
PAGES = [README, PROJECT / "CONTRIBUTING.md", *sorted((PROJECT / "docs").glob("*.md"))]
# Their commands are run by the tests of the tutorials.
TUTORIALS = sorted((PROJECT / "docs" / "tutorials").glob("*.md"))
# These run until they are stopped, and have tests of their own.
SERVERS = (
    "fednews serve",
    "fednews gateway",
    "fednews helper",
    "fednews cluster link",
    "fednews cluster node",
)
SMALL = ["--rounds", 1, "--min-cohort", 10, "--max-history", 4]
SMALLER_METHODS = {
    "central": ["--epochs", 1, "--max-history", 4],
    "fedrec": ["--rounds", 1, "--max-history", 4],
    "fedavg": ["--rounds", 1, "--max-history", 4],
    "examples/own_method.py:AdaptiveClipping": ["--rounds", 1, "--max-history", 4],
}
SMALLER = {
    "simulate": SMALL,
    "benchmark": ["--config", "small.toml"],
    "audit": ["--trials", 1000, "--no-clicks"],
}


def blocks(page, language):
    """Return the page's code blocks in this language."""
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(page):
    """Return the arguments of each `fednews` command on the page that ends by itself."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    own = [line for line in lines if line.startswith("fednews ") and not line.startswith(SERVERS)]
    return [shlex.split(line, comments=True)[1:] for line in own]


@pytest.fixture
def home(tmp_path, monkeypatch, small_data):
    """A working folder with the files that the pages' examples name."""
    monkeypatch.chdir(tmp_path)
    Path("MIND").symlink_to(small_data)
    Path("examples").symlink_to(PROJECT / "examples")
    Path("mine.toml").write_text("clip = 0.5")
    Path("small.toml").write_text("seeds = 1\naudit_trials = 0\n[grid]\nmin_cohort = 10")
    return tmp_path


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=lambda page: page.name)
def test_each_pages_commands_run(page, home, fednews, encoder, request):
    if any("--state" in words for words in commands(page)):
        assert request.getfixturevalue("state").folder == home / "state"
    finnish = Path("xMINDsmall/data/fin")
    finnish.mkdir(parents=True)
    articles = read_news(Path("MIND/train/news.tsv"))
    pl.DataFrame({"nid": articles.ids, "title": articles.titles}).write_parquet(
        finnish / "a.parquet"
    )
    for words in commands(page):
        own_encoder = ["--encoder", encoder] if words[0] in SMALLER else []
        method = words[words.index("--method") + 1] if "--method" in words else None
        smaller = SMALLER_METHODS.get(method) or SMALLER.get(words[0], [])
        if "helper" in words and words[0] == "simulate":  # it has no cohorts to make smaller
            smaller = ["--rounds", 1]
        assert fednews(*words, *smaller, *own_encoder)


def test_the_readmes_python_runs(home, capsys, encoder):
    [example] = [block for block in blocks(README, "python") if "simulate(" in block]
    exec(example.replace("resolve(", f"resolve(encoder={encoder!r}, min_cohort=10, "), {})
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(0.5)


def test_the_docs_grid_loads_and_their_format_is_the_tested_one(tmp_path):
    (tmp_path / "grid.toml").write_text(*blocks(PROJECT / "docs" / "report.md", "toml"))
    assert len(Grid.load(tmp_path / "grid.toml").rows()) == 1 + 6 + 4
    example = (PROJECT / "examples" / "own_format.py").read_text()
    assert blocks(PROJECT / "docs" / "data.md", "python") == [example]


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_files_that_the_architecture_names_exist():
    text = (PROJECT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`((shared|client|helper|server|simulations)/(?!fednews)[\w/]+\.py)`", text)
    assert paths
    for path, portion in paths:
        assert (PROJECT / portion / "fednews" / path).exists(), path


def test_a_built_wheel_trains_and_writes_a_report(home, encoder):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "-q"]
    subprocess.run([*install, "--target", home / "site", PROJECT], check=True)
    program = f"""
import sys
sys.path[:] = [p for p in sys.path if p.endswith("site") or "python3" in p]  # not the checkout
sys.argv[1:] = "benchmark --data MIND --out report --config small.toml --encoder {encoder}".split()
from fednews.simulations import cli
print(cli.__file__)
cli.main()
"""
    environment = os.environ | {"PYTHONPATH": str(home / "site")}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.startswith(str(home / "site"))
    assert "failed" not in output
    assert (home / "report" / "figures" / "epsilon.pdf").exists()
