"""A pretrained text encoder, split into frozen layers and trainable upper ones."""

import copy
import hashlib
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fednews.server.encoding_cache import EncodingCache
from fednews.server.hardware import Hardware
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent

MAX_TOKENS = 64
BATCH_TOKENS = 2048
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


@dataclass(frozen=True)
class States:
    """What the frozen layers give: a row for each token, or one for each text if all are frozen."""

    rows: Tensor  # [rows, width]
    starts: Tensor  # [texts]
    lengths: Tensor  # [texts]

    def padded(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Return these texts' rows, [*texts.shape, longest, ...], and which of them are present."""
        lengths = self.lengths[texts]
        steps = torch.arange(max(1, int(lengths.max())), device=texts.device)
        present = steps < lengths[..., None]
        return self.rows[(self.starts[texts][..., None] + steps) * present], present


class TextEncoder:
    """Texts are batched with others of the same length, so nothing is padded."""

    def __init__(self, name: str, trainable_layers: int, hardware: Hardware) -> None:
        self.name = name
        self.trainable_layers = trainable_layers
        self.hardware = hardware
        self._folder = _fetch(name)
        self.fingerprint = _fingerprint(self._folder)
        self._by_token = trainable_layers > 0

    def __deepcopy__(self, _: object) -> "TextEncoder":
        return self

    def by_token(self, trainable_layers: int) -> "TextEncoder":
        """Return one whose frozen layers give a row for each token, even if they are all frozen."""
        twin = TextEncoder(str(self._folder), trainable_layers, self.hardware)
        twin.name, twin._by_token = self.name, True
        return twin

    def token_table(self) -> Tensor:
        table: Tensor = self._model.get_input_embeddings().weight.detach()
        return table

    def pieces(
        self, texts: list[str], limit: int
    ) -> tuple[list[list[int]], list[list[tuple[int, int]]]]:
        """Return each text's rows of the token table, and where in the text they are."""
        options = {"add_special_tokens": False, "return_offsets_mapping": True}
        found = self._loaded[0](texts, truncation=True, max_length=limit, **options)
        return found["input_ids"], found["offset_mapping"]

    def frozen(self, texts: list[str], progress: Progress = silent) -> States:
        """Run the frozen layers on the texts that they have not yet seen."""
        cut = self.trainable_layers or ("tokens" if self._by_token else 0)
        key = f"{self.fingerprint}-{cut}-{self.hardware.precision}"
        distinct = list(dict.fromkeys(texts))
        with closing(EncodingCache(key)) as cache:
            known = cache.get(distinct)
            if missing := [text for text in distinct if text not in known]:
                for batch in progress(self._batches(missing), "Encoding articles"):
                    encoded = self._encode(batch)
                    cache.put(encoded)
                    known |= encoded
        # Each entry is its width, and then its rows.
        width = int.from_bytes(known[texts[0]][:4], "little")
        data = bytearray().join(memoryview(known[text])[4:] for text in texts)
        rows = torch.frombuffer(data, dtype=torch.float32).view(-1, width)
        lengths = torch.tensor([(len(known[text]) - 4) // (4 * width) for text in texts])
        device = self.hardware.device
        return States(rows.to(device), (lengths.cumsum(0) - lengths).to(device), lengths.to(device))

    def upper_layers(self) -> "UpperLayers":
        upper = UpperLayers(copy.deepcopy(self._model), self.trainable_layers, self.hardware)
        tokens = torch.tensor(self._tokenize(["A short headline"]), device=self.hardware.device)
        with torch.no_grad():
            whole = self._model(input_ids=tokens, output_hidden_states=True)
            split = upper.model_output(whole.hidden_states[-1 - self.trainable_layers])
        if not torch.allclose(split, whole.last_hidden_state, atol=1e-3):
            raise InputError(f"the layers of {self.name} cannot be split; set encoder_layers to 0")
        return upper

    def _batches(self, texts: list[str]) -> list[dict[str, list[int]]]:
        by_length = defaultdict(list)
        for text, tokens in zip(texts, self._tokenize(texts), strict=True):
            by_length[len(tokens)].append((text, tokens))
        limit = BATCH_TOKENS * (16 if self.hardware.device.type == "cuda" else 1)
        return [
            dict(group[start : start + limit // length])
            for length, group in by_length.items()
            for start in range(0, len(group), limit // length)
        ]

    def _encode(self, batch: dict[str, list[int]]) -> dict[str, bytes]:
        tokens = torch.tensor(list(batch.values()), device=self.hardware.device)
        model, split = self._model, self._by_token
        with torch.no_grad(), self.hardware.autocast():
            output = model(input_ids=tokens, output_hidden_states=split)
        if split:
            states = output.hidden_states[-1 - self.trainable_layers].float()
        else:
            states = output.last_hidden_state.float().mean(1)
        width = states.shape[-1].to_bytes(4, "little")
        arrays = np.asarray(states.cpu())
        return {text: width + array.tobytes() for text, array in zip(batch, arrays, strict=True)}

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        tokenizer = self._loaded[0]
        tokens = tokenizer(texts, truncation=True, max_length=MAX_TOKENS)["input_ids"]
        return [ids or [0] for ids in tokens]  # some tokenizers give nothing for an empty title

    @property
    def _model(self) -> Any:
        return self._loaded[1]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import transformers  # takes seconds, and a run whose texts are cached has no need of it

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder)
            model = transformers.AutoModel.from_pretrained(
                self._folder, use_safetensors=True, dtype=torch.float32, trust_remote_code=False
            )
        except Exception as error:  # transformers raises many kinds, for a damaged folder
            raise InputError(
                f"cannot load the encoder {self.name}: {_first_line(error)}"
            ) from error
        if model.config.is_encoder_decoder:
            raise InputError(f"{self.name} is an encoder-decoder model, not a text encoder")
        if self.trainable_layers > (layers := model.config.num_hidden_layers):
            raise InputError(f"encoder_layers is too large: {self.name} has {layers} layers")
        # Without dropout: a round passes through the layers twice, and both must agree.
        return tokenizer, model.eval().requires_grad_(False).to(self.hardware.device)


class UpperLayers(nn.Module):
    """The top of an encoder. Only these layers are parameters, and only they are saved."""

    def __init__(self, model: Any, count: int, hardware: Hardware) -> None:
        super().__init__()
        depth = model.config.num_hidden_layers
        stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
        if not stacks:
            raise InputError("this encoder has no stack of layers; set encoder_layers to 0")
        self.layers = stacks[0].requires_grad_()
        del self.layers[: depth - count]
        self._run_model = model.__call__  # a method, so that the frozen rest is no submodule
        self._hardware = hardware

    def model_output(self, states: Tensor) -> Tensor:
        """Run the model's own forward, which knows its positions and masks, from `states` on."""
        hook = self.layers[0].register_forward_pre_hook(lambda _, args: (states, *args[1:]))
        try:
            output: Tensor = self._run_model(inputs_embeds=states.detach()).last_hidden_state
        finally:
            hook.remove()
        return output

    def forward(self, states: States, texts: Tensor) -> Tensor:
        """Return the mean over each text's tokens: [..., width]."""
        tokens, present = self.tokens(states, texts)
        return tokens.sum(-2) / present.sum(-1, keepdim=True)

    def tokens(self, states: States, texts: Tensor) -> tuple[Tensor, Tensor]:
        """As `States.padded`, after these layers. No padding passes through them."""
        distinct, places = texts.unique(return_inverse=True)
        lengths, outputs, order = states.lengths[distinct], [], []
        longest = int(lengths.max())
        for length in lengths.unique().tolist():
            group = (lengths == length).nonzero()[:, 0]
            with self._hardware.autocast():
                output = self.model_output(states.padded(distinct[group])[0])
            outputs.append(nn.functional.pad(output.float(), (0, 0, 0, longest - length)))
            order.append(group)
        present = torch.arange(longest, device=texts.device) < lengths[places][..., None]
        rows = torch.cat(order).argsort()[places]
        return torch.cat(outputs).index_select(0, rows.flatten()).unflatten(0, rows.shape), present


def _fetch(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # bad names, HTTP errors and offline mode share no base class
        raise InputError(
            f"the encoder {name} is not a folder, and Hugging Face gave: {_first_line(error)}"
        ) from error


def _fingerprint(folder: Path) -> str:
    """Hash the files themselves: a name or a folder may come to hold another model."""
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"the encoder in {folder} has no model.safetensors")
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
