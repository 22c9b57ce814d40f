"""Pretrained encoders give the vectors that their makers meant, or a clear refusal."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from fednews.server.text.encoder import MULTILINGUAL, TextEncoder
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.simulations.evaluation import evaluate
from fednews.simulations.simulation import simulate
from fednews.simulations.training.fitting import untrained
from scenes import CPU, exact

TITLES = ["Gale warnings", "Crime novels", "What comes next for bond yields?", "Vinyl"]
THAI = [f"{'ฝนตกหนัก' * count} {count}" for count in range(1, 13)]
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture
def folder(encoder, tmp_path):
    return Path(shutil.copytree(encoder, tmp_path / "encoder"))


def vectors_of(folder, layers=0):
    encoder = TextEncoder(str(folder), layers, CPU)
    states = encoder.frozen(TITLES)
    if not layers:
        return states.rows
    with torch.no_grad():
        return encoder.upper_layers()(states, torch.arange(len(TITLES)))


def declare(source, folder, pooling, dense=False, **prompts):
    torch.manual_seed(1)
    layers = [modules.Transformer(str(source)), pooling]
    if dense:
        layers.append(modules.Dense(pooling.pooling_output_dimension, 12))
    model = SentenceTransformer(modules=[*layers, modules.Normalize()], device="cpu", **prompts)
    model.save(str(folder), create_model_card=False)
    return model


PROMPT = {"prompts": {"news": "morning briefing "}, "default_prompt_name": "news"}


@pytest.mark.parametrize("layers", [0, 2])
@pytest.mark.parametrize(
    ("pooling", "extras"),
    [
        ({"pooling_mode": "mean"}, {}),
        ({"pooling_mode": "cls"}, {}),
        ({"pooling_mode": "cls"}, {"dense": True}),
        ({"pooling_mode": ("max", "lasttoken")}, {}),
        ({"pooling_mode": "mean"}, PROMPT),
        ({"pooling_mode": "mean", "include_prompt": False}, PROMPT),
    ],
    ids=["mean", "first token", "dense", "two modes", "prompt", "prompt left out"],
)
def test_vectors_are_those_of_sentence_transformers(encoder, tmp_path, pooling, extras, layers):
    oracle = declare(encoder, tmp_path, modules.Pooling(32, **pooling), **extras)
    found = torch.nn.functional.normalize(vectors_of(tmp_path, layers))
    torch.testing.assert_close(found, torch.from_numpy(oracle.encode(TITLES)), atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", ["attentive", "plm-nr"])
def test_a_run_keeps_to_its_encoders_dense_layer(encoder, small_data, tmp_path, model):
    declare(encoder, own := tmp_path / "own", modules.Pooling(32, "cls"), dense=True)
    config = exact(str(own), method="central", model=model, epochs=1, encoder_layers=1)
    report = simulate(small_data, tmp_path / "run", config)
    assert evaluate(tmp_path / "run", small_data)["auc"] == pytest.approx(report["metrics"]["auc"])
    weights = load_file(dense := own / "2_Dense" / "model.safetensors")
    save_file({name: -weight for name, weight in weights.items()}, dense)
    with pytest.raises(InputError, match="not those that"):
        evaluate(tmp_path / "run", small_data)


def test_a_folder_that_lacks_weights_or_a_tokenizer_is_refused(folder):
    weights = load_file(folder / "model.safetensors")

    def without(part):
        kept = {name: weight for name, weight in weights.items() if part not in name}
        save_file(kept, folder / "model.safetensors", {"format": "pt"})

    without("layer.1.")
    with pytest.raises(InputError, match="lacks 16 of its weights"):
        vectors_of(folder)
    without("pooler")
    assert vectors_of(folder).shape == (4, 32)
    for path in [*folder.glob("tokenizer*"), *folder.glob("vocab*")]:
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        vectors_of(folder)


def test_a_declared_module_that_is_missing_or_unknown_is_refused(encoder, tmp_path):
    declare(encoder, tmp_path, modules.Pooling(32, "cls"), dense=True)
    (tmp_path / "2_Dense" / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"2_Dense has no model\.safetensors"):
        vectors_of(tmp_path)
    listed = json.loads((tmp_path / "modules.json").read_text())
    listed[2]["type"] = "their_code.Router"
    (tmp_path / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(InputError, match="a module Router"):
        vectors_of(tmp_path)


@pytest.mark.parametrize("kind", ["BartModel", "CLIPModel", "DPRQuestionEncoder"])
def test_a_model_that_is_no_text_encoder_is_named(folder, kind):
    configs = {
        "BartModel": transformers.BartConfig(d_model=16, encoder_layers=1, decoder_layers=1),
        "CLIPModel": transformers.CLIPConfig(text_config=TINY, vision_config=TINY),
        "DPRQuestionEncoder": transformers.DPRConfig(**TINY),
    }
    getattr(transformers, kind)(configs[kind]).save_pretrained(folder)
    with pytest.raises(InputError, match=f"is a {kind}, which is not a plain text encoder"):
        vectors_of(folder)


def test_t5s_encoder_is_read(folder):
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained(folder)
    oracle = SentenceTransformer(str(folder), device="cpu")
    expected = torch.from_numpy(oracle.encode(TITLES))
    torch.testing.assert_close(vectors_of(folder), expected, atol=1e-5, rtol=0)


def test_a_catalogue_that_the_encoder_cannot_read_is_refused(encoder):
    def catalogue(titles):
        return Articles([str(i) for i in range(len(titles))], ["news"] * len(titles), titles)

    for _ in range(2):  # the second time from the cache
        with pytest.raises(InputError, match=f"cannot read 12 of 16 titles.*{MULTILINGUAL}"):
            untrained(catalogue(THAI + TITLES), exact(encoder), CPU)
    assert len(untrained(catalogue(THAI[:1] + 2 * TITLES), exact(encoder), CPU)[1].ids) == 9


@pytest.mark.parametrize("fault", ["garbage", "cut off", "changed values", "a file", "full"])
def test_a_broken_cache_costs_only_time(encoder, tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setenv("FEDNEWS_CACHE", str(cache := tmp_path / "cache"))
    expected = vectors_of(encoder)
    [path] = cache.iterdir()
    if fault == "garbage":
        path.write_bytes(path.read_bytes()[:4096] + os.urandom(8192))
    elif fault == "cut off":
        path.write_bytes(path.read_bytes()[:5000])
    elif fault == "changed values":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE encodings SET rows = zeroblob(length(rows))")
    elif fault == "a file":
        shutil.rmtree(cache)
        cache.write_text("in the way")
    else:
        path.unlink()
        path.symlink_to("/dev/full")
    torch.testing.assert_close(vectors_of(encoder), expected)
    assert ("cannot be written" in caplog.text) == (fault in ("a file", "full"))
