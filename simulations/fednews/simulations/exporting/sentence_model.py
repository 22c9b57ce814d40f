"""A news model as a model of sentence-transformers, from a headline to its content vector."""

import json
import shutil
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import Tensor, nn
from torch.nn.functional import pad

from fednews.server.recommending.news_model import NewsModel, NewsSide
from fednews.server.recommending.onnx_export import Inputs, as_onnx
from fednews.server.recommending.tower import Tower
from fednews.server.text.encoder import TextEncoder, layer_stack
from fednews.server.text.inputs import Text, TextTable
from fednews.server.text.reader import TITLE_WORDS
from fednews.server.text.words import TokenTable
from fednews.simulations.exporting import news_modules
from fednews.simulations.exporting.news_modules import Head, Words
from fednews.simulations.loaded_run import as_articles

BLOCK = 16  # titles that an ONNX head takes at once
_PROMPT = "title"


def as_sentence_model(news: NewsSide) -> SentenceTransformer:
    """Return the model. Any category, abstract or entity counts as unknown in it."""
    encoder = news.text_encoder
    assert isinstance(encoder, TextEncoder)
    if isinstance(news, NewsModel):
        parts = _of_default_model(news, encoder)
    else:
        assert isinstance(news, Tower)
        parts = _of_tower(news, encoder)
    prompt = encoder.declared.prompt
    return SentenceTransformer(
        modules=parts,
        device="cpu",
        prompts={_PROMPT: prompt} if prompt else None,
        default_prompt_name=_PROMPT if prompt else None,
    )


def save(model: SentenceTransformer, folder: Path) -> bool:
    """Write the model, and return whether its folder has code, which loading must trust."""
    model.save(str(folder), create_model_card=False)
    if not isinstance(model[-1], Head):
        return False
    source = Path(news_modules.__file__)
    shutil.copyfile(source, folder / source.name)
    listed = json.loads((folder / "modules.json").read_bytes())
    for entry in listed:
        entry["type"] = entry["type"].replace(news_modules.__name__, source.stem)
    (folder / "modules.json").write_text(json.dumps(listed, indent=2))
    return True


def _transformer(news: NewsSide, encoder: TextEncoder) -> nn.Module:
    """Return the pretrained transformer, with the layers that the run trained."""
    transformer: nn.Module = modules.Transformer(
        str(encoder.folder),
        model_kwargs={"dtype": torch.float32},
        max_seq_length=encoder.max_tokens,
        do_lower_case=encoder.declared.lower_case,
    )
    if news.upper is not None:
        top = layer_stack(transformer.auto_model)[-len(news.upper.layers) :]
        top.load_state_dict(news.upper.layers.state_dict())
    return transformer


def _of_default_model(news: NewsModel, encoder: TextEncoder) -> list[nn.Module]:
    width, dim = news.components.shape
    pooling = list(encoder.declared.pooling(0, torch.device("cpu")).modules)
    projection = modules.Dense(
        width,
        dim,
        activation_function=nn.Identity(),
        init_weight=news.components.T.contiguous(),
        init_bias=-news.centre @ news.components,
    )
    parts: list[nn.Module] = [_transformer(news, encoder)]
    parts += pooling or [modules.Pooling(width, "mean")]
    parts += [modules.Normalize(), projection, modules.Normalize()]
    if news.directions == 1:  # the head moves only the appeal
        return parts

    def moved(inputs: Inputs) -> Tensor:
        content = inputs["sentence_embedding"]
        unknown = torch.full((BLOCK,), len(news.categories))
        shift = news.head(news.basis.rows(content, unknown))[:, 1:]
        return content + pad(shift, (0, dim - shift.shape[1]))

    return [*parts, Head(as_onnx(moved, {"sentence_embedding": torch.zeros(BLOCK, dim)}))]


def _of_tower(news: Tower, encoder: TextEncoder) -> list[nn.Module]:
    sizes = news.sizes
    first: nn.Module
    if "encoder" in news.reader.reads:
        first = _transformer(news, encoder)
        tokens = encoder.max_tokens
    else:
        table = TokenTable(encoder).split([""], limit=1).table
        first = Words(encoder.tokenizer, table, TITLE_WORDS)
        tokens = TITLE_WORDS

    untitled = as_articles([""] * BLOCK)

    def encode(inputs: Inputs) -> Tensor:
        present = inputs["attention_mask"] > 0
        absent = torch.zeros(BLOCK, tokens, dtype=torch.bool)
        text = TextTable(
            sizes=sizes,
            title=lambda _: (inputs["token_embeddings"], present),
            abstract=lambda _: (torch.zeros(BLOCK, tokens, sizes.word), absent),
            entities=lambda _: (torch.zeros(BLOCK, tokens, sizes.entity), absent),
            categories=torch.full((BLOCK,), sizes.categories),
            subcategories=news.reader.subcategory_numbers(untitled),
        )
        vectors: Tensor = news.own(Text(text, torch.arange(BLOCK)))
        return vectors

    examples = {
        "token_embeddings": torch.zeros(BLOCK, tokens, sizes.word),
        "attention_mask": torch.ones(BLOCK, tokens),
    }
    return [first, Head(as_onnx(encode, examples, may_read=True))]
