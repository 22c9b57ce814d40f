"""From a catalogue to the inputs of a published news encoder. Nothing here is trained."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fednews.server.recommending.news_model import Encoded, NewsModel
from fednews.server.text.encoder import States, TextEncoder
from fednews.server.text.inputs import Field, Sizes, TextTable
from fednews.server.text.words import TokenTable, WordFile, Words
from fednews.shared.catalogue import Articles
from fednews.shared.errors import InputError
from fednews.shared.progress import Progress

TITLE_WORDS, ABSTRACT_WORDS, MAX_SUBCATEGORIES = 30, 50, 300
USUAL_ENTITY_WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class EncodedText(Encoded):
    """`states` are the title's: rows of the word table, or the encoder's frozen layers' output."""

    table: TextTable
    floor: Encoded


@dataclass(frozen=True)
class TextReader:
    floor: TextEncoder
    reads: tuple[str, ...]
    word_vectors: str | None
    encoder_layers: int
    subcategories: list[str]
    entity_width: int

    def __deepcopy__(self, _: object) -> Self:
        return self

    @classmethod
    def fit(
        cls,
        floor: TextEncoder,
        reads: tuple[str, ...],
        articles: Articles,
        word_vectors: str | None,
        encoder_layers: int,
    ) -> Self:
        details = articles.details
        counts = Counter(details.subcategories if details else [])
        names = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_SUBCATEGORIES]
        vectors = details.entity_vectors() if details and "entities" in reads else None
        width = vectors[1].shape[1] if vectors else USUAL_ENTITY_WIDTH
        return cls(floor, reads, word_vectors, encoder_layers, names, width)

    @classmethod
    def described(cls, floor: TextEncoder, reads: tuple[str, ...], saved: dict[str, Any]) -> Self:
        reader = cls(floor, reads, **{n: v for n, v in saved.items() if n != "fingerprint"})
        if reader._words.fingerprint != saved["fingerprint"]:
            raise InputError(f"{reader.word_vectors} is not the file that the run was trained with")
        return reader

    def description(self) -> dict[str, Any]:
        names = ("word_vectors", "encoder_layers", "subcategories", "entity_width")
        return {name: getattr(self, name) for name in names} | {
            "fingerprint": self._words.fingerprint
        }

    @cached_property
    def encoder(self) -> TextEncoder:
        return self.floor.by_token(self.encoder_layers)

    @cached_property
    def _words(self) -> TokenTable | WordFile:
        return WordFile(Path(self.word_vectors)) if self.word_vectors else TokenTable(self.floor)

    def sizes(self, floor: NewsModel) -> Sizes:
        return Sizes(
            self._word_width,
            self.entity_width,
            len(floor.categories) + 1,
            len(self.subcategories) + 1,
        )

    @cached_property
    def _word_width(self) -> int:
        if "encoder" in self.reads:
            return self.encoder.frozen([""]).rows.shape[1]
        return self._words.split([""], 1).table.shape[1]

    def read(
        self, articles: Articles, floor: Encoded, sizes: Sizes, progress: Progress
    ) -> EncodedText:
        details = articles.details
        nothing: list[list[int]] = [[]] * len(articles)
        abstract = self._field(torch.zeros(1, sizes.word), nothing)
        entities = self._field(torch.zeros(1, sizes.entity), nothing)
        if "encoder" in self.reads:
            states = self.encoder.frozen(articles.titles, progress)
            title: Field = states.padded
        else:
            words = self._words.split(articles.titles, TITLE_WORDS)
            states, title = self._pack(words.rows), self._field(words.table, words.rows)
            if "entities" in self.reads:
                entities = self._entities(articles, words)
        if details and "abstract" in self.reads:
            abstract = self._field(*self._words.split(details.abstracts, ABSTRACT_WORDS)[:2])
        known = {name: i for i, name in enumerate(self.subcategories)}
        names = details.subcategories if details else [""] * len(articles)
        subcategories = torch.tensor([known.get(name, len(known)) for name in names])
        table = TextTable(
            sizes, title, abstract, entities, floor.categories, subcategories.to(floor.categories)
        )
        states = replace(states, lengths=states.lengths.clamp(min=1))
        return EncodedText(
            floor.ids, states, floor.categories, floor.basis_rows, table=table, floor=floor
        )

    def _entities(self, articles: Articles, words: Words) -> Field:
        rows, table = [[0] * len(title) for title in words.rows], torch.zeros(1, self.entity_width)
        if articles.details and (vectors := articles.details.entity_vectors()):
            known, table = vectors[0], torch.from_numpy(vectors[1])
            if table.shape[1] != self.entity_width:
                raise InputError(
                    f"the entity vectors have {table.shape[1]} values, "
                    f"and in training had {self.entity_width}"
                )
            each = zip(articles.ids, articles.details.entities, words.spans, rows, strict=True)
            for id_, text, spans, title in each:
                for entity, start, stop in _mentions(id_, text):
                    for i, span in enumerate(spans):
                        if span[0] < stop and start < span[1]:
                            title[i] = known.get(entity, 0)
        packed, table = self._pack(rows), table.to(self.floor.hardware.device)

        def field(chosen: Tensor) -> tuple[Tensor, Tensor]:
            numbers, present = packed.padded(chosen)
            return table[numbers * present], present & (numbers > 0)

        return field

    def _field(self, table: Tensor, rows: Sequence[Sequence[int]]) -> Field:
        packed, table = self._pack(rows), table.to(self.floor.hardware.device)

        def field(chosen: Tensor) -> tuple[Tensor, Tensor]:
            numbers, present = packed.padded(chosen)
            return torch.embedding(table, numbers), present

        return field

    def _pack(self, rows: Sequence[Sequence[int]]) -> States:
        device = self.floor.hardware.device
        lengths = torch.tensor([len(row) for row in rows], device=device)
        flat = torch.tensor([*chain.from_iterable(rows), 0], device=device)
        return States(flat, lengths.cumsum(0) - lengths, lengths)


def _mentions(article: str, text: str) -> list[tuple[str, int, int]]:
    try:
        return [
            (str(entity["WikidataId"]), int(start), start + len(form))
            for entity in json.loads(text or "[]")
            for start, form in zip(
                entity["OccurrenceOffsets"], entity["SurfaceForms"], strict=False
            )
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"the title entities of {article!r} are not in MIND's format") from error
