"""Titles a second, beside sentence-transformers' defaults on the same model. Nothing is cached."""

import argparse
import os
import tempfile
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

from fednews.server.hardware import Hardware
from fednews.server.text.encoder import TextEncoder
from fednews.simulations.config import Config
from fednews.simulations.mind import read_news
from timing import best_seconds, show


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("news", type=Path)
    parser.add_argument("--titles", type=int, default=3000)
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    titles, name = list(dict.fromkeys(read_news(args.news).titles))[: args.titles], Config().encoder
    hardware = Hardware.choose(precision=args.precision)
    encoder, peer = TextEncoder(name, 0, hardware), SentenceTransformer(name)
    results = {}

    def ours():
        with tempfile.TemporaryDirectory() as os.environ["FEDNEWS_CACHE"]:
            results["ours"] = encoder.frozen(titles).rows.cpu()

    def theirs():
        results["peer"] = torch.from_numpy(peer.encode(titles))

    seconds = best_seconds({"ours": ours, "peer": theirs}, 2)
    result = {name: round(len(titles) / each) for name, each in seconds.items()}
    result["ratio"] = round(seconds["peer"] / seconds["ours"], 2)
    result["least_cosine"] = float(torch.cosine_similarity(*results.values()).min())
    show(result | {"precision": hardware.precision}, False)


if __name__ == "__main__":
    main()
