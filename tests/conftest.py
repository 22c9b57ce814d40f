import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fednews.server.service.state import State
from fednews.simulations import cli
from fednews.simulations.article_files import read_article_file
from fednews.simulations.generator import generate
from fednews.simulations.mind import read_news
from local_gateway import serving
from local_helper import helping
from scenes import fold_catalogue

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start with the longest file, or one worker would still be at it long after the other."""
    items.sort(key=lambda item: item.path.name != "test_cluster.py")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Tests keep out of the user's cache, unless FEDNEWS_CACHE names one."""
    os.environ.setdefault("FEDNEWS_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    generate(folder, readers=300, seed=1)
    return folder


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """For large models: 30 readers, and only 200 articles."""
    folder = tmp_path_factory.mktemp("small")
    generate(folder, readers=30, seed=1)
    for split in folder.iterdir():
        fold_catalogue(split, 200)
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory, data):
    """A real BERT with random weights, small enough to run in every test."""
    from transformers import BertConfig, BertModel, BertTokenizer

    text = " ".join(read_news(data / "dev" / "news.tsv").titles).lower()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall(r"\w+", text)))]
    folder = tmp_path_factory.mktemp("encoder")
    BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(words), intermediate_size=64, initializer_range=0.2, **shape)
    BertModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def fednews(monkeypatch, capsys):
    def call(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["fednews", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        output = capsys.readouterr()
        assert exit_.value.code == status, output.err
        return output.err if status else output.out

    return call


@pytest.fixture(scope="session")
def founded(tmp_path_factory, data, encoder):
    """A server's folder with its first model, which takes seconds to export. Tests take copies."""
    folder = tmp_path_factory.mktemp("state")
    catalogue = read_article_file(data / "train" / "news.tsv")
    options = {"population": 6, "min_cohort": 4, "horizon": "1s", "trending_share": 0, "rounds": 8}
    with serving(folder, catalogue, encoder=encoder, **options):
        return folder


@pytest.fixture
def state(founded, tmp_path):
    return State.open(shutil.copytree(founded, tmp_path / "state"))


@pytest.fixture(scope="session")
def chromium():
    names = ["chromium", "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, names)), None)
    if not (found or os.environ.get("CI")):
        pytest.skip("needs Chromium")
    return found


@pytest.fixture(scope="session")
def mind():
    if not os.environ.get("FEDNEWS_MIND"):
        pytest.skip("FEDNEWS_MIND names no folder of real MIND data")
    return Path(os.environ["FEDNEWS_MIND"])


@pytest.fixture
def helper(tmp_path):
    with helping(tmp_path / "helper") as running:
        yield running
