"""A pretrained encoder's files: fetching them, naming their contents, and loading them."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from fednews.shared.errors import InputError

_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_MODULE_FILES = ["[0-9]_*/*.json", "[0-9]_*/model.safetensors"]  # of sentence-transformers
_OTHER_FOLDERS = ["[!0-9]*/*"]  # copies of the model for other runtimes


def fetch(name: str) -> Path:
    """Return the encoder's folder, downloading it if `name` is a model on Hugging Face."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = snapshot_download(
                name, allow_patterns=_FILES + _MODULE_FILES, ignore_patterns=_OTHER_FOLDERS
            )
    except Exception as error:  # bad names, HTTP errors and offline mode share no base class
        raise InputError(
            f"the encoder {name} is not a folder, and Hugging Face gave: {first_line(error)}"
        ) from error
    return Path(folder)


def fingerprint(folder: Path, module_files: Iterable[Path] = ()) -> str:
    """Return a hash of the encoder's files: a name or a folder may come to hold another model."""
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"the encoder in {folder} has no model.safetensors")
    digest = hashlib.sha256()
    own_files = sorted({path for pattern in _FILES for path in folder.glob(pattern)})
    for path in [*own_files, *module_files]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def load(name: str, folder: Path) -> tuple[Any, Any]:
    """Return the tokenizer and the model, or say what is wrong with the folder.

    transformers fills in whatever is missing, with random weights or an empty vocabulary.
    """
    import transformers  # takes seconds, and a run whose texts are cached has no need of it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        # For T5 and its kin, this class loads the encoder alone.
        loader: Any = transformers.AutoModel
        if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
            loader = transformers.AutoModelForTextEncoding
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model, report = loader.from_pretrained(
            folder,
            use_safetensors=True,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Exception as error:  # transformers raises many kinds, for a damaged folder
        raise InputError(f"cannot load the encoder {name}: {first_line(error)}") from error
    # Without dropout: a round passes through the layers twice, and both must agree.
    model.eval().requires_grad_(False)
    _require_text_encoder(name, model)
    _require_complete(name, tokenizer, model, report["missing_keys"])
    return tokenizer, model


def first_line(error: Exception) -> str:
    """Return the start of a library's message, which may run to pages."""
    return str(error).strip().split("\n", maxsplit=1)[0]


def _require_complete(name: str, tokenizer: Any, model: Any, missing_keys: Iterable[str]) -> None:
    """Refuse an encoder that lacks weights or a vocabulary, or whose two halves do not match."""
    # The pooler is a layer on top of the first token, which is never run here.
    missing = sorted(key for key in missing_keys if "pooler" not in key)
    if missing:
        raise InputError(
            f"the encoder {name} lacks {len(missing):,} of its weights, such as {missing[0]}"
        )
    if not set(tokenizer.get_vocab()) - {*tokenizer.all_special_tokens, "▁"}:
        raise InputError(f"the encoder {name} lacks its tokenizer's files, such as tokenizer.json")
    if max(tokenizer.get_vocab().values()) >= model.get_input_embeddings().num_embeddings:
        raise InputError(f"the tokenizer of {name} has tokens that its model lacks")


def _require_text_encoder(name: str, model: Any) -> None:
    """Refuse a model that does not give a vector for each token.

    The model is tried, because nothing in its files says.
    """
    refusal = InputError(
        f"{name} is a {type(model).__name__}, which is not a plain text encoder; "
        "give one of the kind of BERT, or a sentence-transformers model"
    )
    if model.config.is_encoder_decoder:
        raise refusal
    try:
        states = model(input_ids=torch.zeros(1, 2, dtype=torch.int64)).last_hidden_state
    except Exception as error:  # each kind of model fails in its own way
        raise refusal from error
    if states is None or states.shape[:-1] != (1, 2):
        raise refusal
