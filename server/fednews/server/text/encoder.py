"""A pretrained text encoder, split into frozen layers and trainable upper ones."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fednews.server.hardware import Hardware
from fednews.server.text import encoder_files
from fednews.server.text.encoding_cache import Encoding, EncodingCache
from fednews.server.text.pooling import Declaration, TokenPooling
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress, silent

MAX_TOKENS = 64
BATCH_TOKENS = 2048
LARGE_BATCH_TOKENS = 16 * BATCH_TOKENS  # on a GPU, or where no layer is run
# The share of a catalogue's titles that the tokenizer may fail to read.
MAX_UNREADABLE = 0.2
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True)
class States:
    """What the frozen layers give: a row for each token, or one for each text if all are frozen."""

    rows: Tensor  # [rows, width]
    starts: Tensor  # [texts]: each one's first row
    lengths: Tensor  # [texts]: each one's number of rows
    unreadable: Sequence[str] = ()  # texts that were mostly unknown tokens, and so look alike

    def padded(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Return these texts' rows, [*texts.shape, longest, ...], and which of them are present."""
        lengths = self.lengths[texts]
        steps = torch.arange(max(1, int(lengths.max())), device=texts.device)
        present = steps < lengths[..., None]
        places = self.starts[texts][..., None] + steps
        return self.rows[places * present], present  # the mask points padding at the first row


class _Loaded(NamedTuple):
    tokenizer: Any
    model: Any


class TextEncoder:
    """A pretrained encoder. Texts are batched with others of their length, so none is padded.

    Without `as_declared`, a text's vector is the mean of its tokens whatever the folder says.
    """

    def __init__(
        self, name: str, trainable_layers: int, hardware: Hardware, as_declared: bool = True
    ) -> None:
        self.name = name
        self.trainable_layers = trainable_layers
        self.hardware = hardware
        self.as_declared = as_declared
        self.folder = encoder_files.fetch(name)
        self.declared = Declaration.read(self.folder) if as_declared else Declaration()
        self.fingerprint = encoder_files.fingerprint(self.folder, self.declared.files)
        self._by_token = trainable_layers > 0

    def __deepcopy__(self, _: object) -> "TextEncoder":
        """Let copies of a model share the encoder, which never changes."""
        return self

    def by_token(self, trainable_layers: int) -> "TextEncoder":
        """Return the same encoder, but giving a row for each token even if no layer is trained."""
        twin = TextEncoder(str(self.folder), trainable_layers, self.hardware, self.as_declared)
        twin.name = self.name
        twin._by_token = True
        return twin

    def require_readable(self, states: States) -> None:
        """Refuse a catalogue in a language or a script that the tokenizer does not have."""
        unreadable = len(states.unreadable)
        titles = len(states.lengths)
        if unreadable > MAX_UNREADABLE * titles:
            other = "intfloat/multilingual-e5-base" if self.name == MULTILINGUAL else MULTILINGUAL
            raise InputError(
                f"the encoder {self.name} cannot read {unreadable:,} of {titles:,} titles, such "
                f"as {states.unreadable[0][:40]!r}; use one for their language, such as {other}"
            )

    @property
    def tokenizer(self) -> Any:
        """The encoder's tokenizer, of the library transformers."""
        return self._loaded.tokenizer

    @property
    def max_tokens(self) -> int:
        """The number of tokens that a title is cut to, with any prompt."""
        limit = MAX_TOKENS + self._prompt_tokens
        return min(limit, getattr(self._model.config, "max_position_embeddings", limit))

    def token_table(self) -> Tensor:
        """Return the encoder's input vector for each token of its vocabulary: [tokens, width]."""
        table: Tensor = self._model.get_input_embeddings().weight.detach()
        return table

    def pieces(
        self, texts: list[str], limit: int
    ) -> tuple[list[list[int]], list[list[tuple[int, int]]]]:
        """Return each text's rows of the token table, and where in the text they are."""
        options = {"add_special_tokens": False, "return_offsets_mapping": True}
        found = self.tokenizer(texts, truncation=True, max_length=limit, **options)
        return found["input_ids"], found["offset_mapping"]

    def states_of(self, articles: Articles, progress: Progress) -> States:
        """Run the frozen layers on these articles' titles."""
        return self.frozen(articles.titles, progress)

    def frozen(self, texts: list[str], progress: Progress = silent) -> States:
        """Return the frozen layers' output for these texts. Only those not in the cache are run."""
        known = self._encodings(texts, progress)
        width = known[texts[0]].width
        data = bytearray().join(known[text].rows for text in texts)
        rows = torch.frombuffer(data, dtype=torch.float32).view(-1, width)
        lengths = torch.tensor([len(known[text].rows) // (4 * width) for text in texts])
        device = self.hardware.device
        return States(
            rows=rows.to(device),
            starts=(lengths.cumsum(0) - lengths).to(device),
            lengths=lengths.to(device),
            unreadable=[text for text in texts if not known[text].is_readable],
        )

    def upper_layers(self) -> "UpperLayers":
        """Return a copy of the layers that are trained, if they can be run apart from the rest."""
        model = copy.deepcopy(self._model)
        upper = UpperLayers(model, self.trainable_layers, self._pooling, self.hardware)
        tokens = torch.tensor(self._tokenize(["A short headline"]), device=self.hardware.device)
        refusal = InputError(f"the layers of {self.name} cannot be split; set encoder_layers to 0")
        with torch.no_grad():
            whole = self._model(input_ids=tokens, output_hidden_states=True)
            try:
                split = upper.model_output(whole.hidden_states[-1 - self.trainable_layers])
            except (RuntimeError, LookupError, TypeError, ValueError) as error:
                raise refusal from error
        if not torch.allclose(split, whole.last_hidden_state, atol=1e-3):
            raise refusal
        return upper

    def _encodings(self, texts: list[str], progress: Progress) -> dict[str, Encoding]:
        cache = EncodingCache(self._cache_key())
        distinct = list(dict.fromkeys(texts))
        known = cache.get(distinct)
        missing = [text for text in distinct if text not in known]
        if missing:
            for batch in progress(self._batches(missing), "Encoding articles"):
                encodings = self._encode(batch)
                cache.put(encodings)
                known |= encodings
        return known

    def _cache_key(self) -> str:
        """Return a name for everything, beside the text, that an encoding depends on."""
        cut = str(self.trainable_layers)
        if self._by_token and not self.trainable_layers:
            cut = "tokens"
        reading = "mean" if self.declared == Declaration() else "declared"
        return f"{self.fingerprint}-{reading}-{cut}-{self.hardware.precision}"

    def _batches(self, texts: list[str]) -> list[dict[str, list[int]]]:
        """Return the texts with their tokens, in batches whose texts are all of one length."""
        by_length = defaultdict(list)
        for text, tokens in zip(texts, self._tokenize(texts), strict=True):
            by_length[len(tokens)].append((text, tokens))
        limit = LARGE_BATCH_TOKENS if self.hardware.device.type == "cuda" else BATCH_TOKENS
        return [
            dict(group[start : start + limit // length])
            for length, group in by_length.items()
            for start in range(0, len(group), limit // length)
        ]

    def _encode(self, batch: dict[str, list[int]]) -> dict[str, Encoding]:
        tokens = torch.tensor(list(batch.values()), device=self.hardware.device)
        model = self._model
        with torch.no_grad():
            with self.hardware.autocast():
                output = model(input_ids=tokens, output_hidden_states=self._by_token)
            if self._by_token:
                states = output.hidden_states[-1 - self.trainable_layers].float()
            else:
                present = torch.ones_like(tokens, dtype=torch.bool)
                states = self._pooling(output.last_hidden_state.float(), present)
        arrays = np.asarray(states.cpu())
        return {
            text: Encoding(array.tobytes(), states.shape[-1], self._is_readable(text, ids))
            for (text, ids), array in zip(batch.items(), arrays, strict=True)
        }

    def _is_readable(self, text: str, tokens: list[int]) -> bool:
        """Whether at most half of the text is in a script that the tokenizer lacks."""
        unknown = self.tokenizer.unk_token_id
        if unknown not in tokens or text.isascii():
            return True
        if self.declared.lower_case:
            text = text.lower()
        [ids], [spans] = self.pieces([text], MAX_TOKENS)
        pieces = [text[start:stop] for start, stop in spans]
        lost = [
            piece
            for piece, id_ in zip(pieces, ids, strict=True)
            if id_ == unknown and not piece.isascii()
        ]
        return 2 * sum(map(len, lost)) <= sum(map(len, pieces))

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        prepared = [self.declared.prepared(text) for text in texts]
        tokenizer = self.tokenizer
        tokens = tokenizer(prepared, truncation=True, max_length=self.max_tokens)["input_ids"]
        return [ids or [0] for ids in tokens]  # some tokenizers give nothing for an empty title

    @cached_property
    def _prompt_tokens(self) -> int:
        """The number of tokens that stand before a title's own, if there is a prompt."""
        if not self.declared.prompt:
            return 0
        tokenizer = self.tokenizer
        ids = tokenizer(self.declared.prepared(""))["input_ids"]
        return len(ids) - 1 if ids[-1] in tokenizer.all_special_ids else len(ids)

    @cached_property
    def _pooling(self) -> TokenPooling:
        return self.declared.pooling(self._prompt_tokens, self.hardware.device)

    @property
    def _model(self) -> Any:
        return self._loaded.model

    @cached_property
    def _loaded(self) -> _Loaded:
        tokenizer, model = encoder_files.load(self.name, self.folder)
        layers = model.config.num_hidden_layers
        if self.trainable_layers > layers:
            raise InputError(f"encoder_layers is too large: {self.name} has {layers} layers")
        return _Loaded(tokenizer, model.to(self.hardware.device))


def layer_stack(model: Any) -> nn.ModuleList:
    """Return the list of a transformer's layers."""
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise InputError("this encoder has no stack of layers; set encoder_layers to 0")


class UpperLayers(nn.Module):
    """The top of an encoder. Only these layers are parameters, and only they are saved."""

    def __init__(self, model: Any, count: int, pooling: TokenPooling, hardware: Hardware) -> None:
        super().__init__()
        self.layers = layer_stack(model).requires_grad_()
        del self.layers[: len(self.layers) - count]
        self._run_model = model.__call__  # a method, so that the frozen rest is no submodule
        self._pooling = pooling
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
        """Return each text's vector: [..., width]."""
        return self._pooling(*self.tokens(states, texts))

    def tokens(self, states: States, texts: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's output, [*texts.shape, longest, width], and which are present.

        Texts are run in groups of one length, so no padding passes through the layers.
        """
        distinct, places = texts.unique(return_inverse=True)
        lengths = states.lengths[distinct]
        longest = int(lengths.max())
        outputs = []
        order = []
        for length in lengths.unique().tolist():
            group = (lengths == length).nonzero()[:, 0]
            inputs, _ = states.padded(distinct[group])
            with self._hardware.autocast():
                output = self.model_output(inputs)
            outputs.append(nn.functional.pad(output.float(), (0, 0, 0, longest - length)))
            order.append(group)
        present = torch.arange(longest, device=texts.device) < lengths[places][..., None]
        rows = torch.cat(order).argsort()[places]
        tokens = torch.cat(outputs).index_select(0, rows.flatten())
        return tokens.unflatten(0, rows.shape), present
