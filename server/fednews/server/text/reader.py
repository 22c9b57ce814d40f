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

TITLE_WORDS = 30
ABSTRACT_WORDS = 50
MAX_SUBCATEGORIES = 300
USUAL_ENTITY_WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class EncodedText(Encoded):
    """A catalogue, as the inputs of a published news encoder.

    `states` are the titles': rows of the word table, or the output of the encoder's frozen layers.
    """

    table: TextTable
    floor: Encoded  # the same catalogue, as the default model encodes it


@dataclass(frozen=True)
class TextReader:
    """Turns articles' text into a news encoder's inputs, in the same way in training and after."""

    floor: TextEncoder  # the default model's encoder
    reads: tuple[str, ...]  # as in `Architecture`
    word_vectors: str | None  # a file in GloVe's format, or None for the encoder's token table
    encoder_layers: int
    subcategories: list[str]
    entity_width: int

    def __deepcopy__(self, _: object) -> Self:
        """Let copies of a model share this, which never changes."""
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
        """Return a text reader with the subcategories and entity width of a training catalogue."""
        details = articles.details
        counts = Counter(details.subcategories if details else [])
        names = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_SUBCATEGORIES]
        entity_width = USUAL_ENTITY_WIDTH
        vectors = details.entity_vectors() if details and "entities" in reads else None
        if vectors:
            _, table = vectors
            entity_width = table.shape[1]
        return cls(
            floor=floor,
            reads=reads,
            word_vectors=word_vectors,
            encoder_layers=encoder_layers,
            subcategories=names,
            entity_width=entity_width,
        )

    @classmethod
    def described(cls, floor: TextEncoder, reads: tuple[str, ...], saved: dict[str, Any]) -> Self:
        """Return the text reader whose `description` was saved, if its words are unchanged."""
        options = {name: value for name, value in saved.items() if name != "fingerprint"}
        reader = cls(floor, reads, **options)
        if reader._words.fingerprint != saved["fingerprint"]:
            raise InputError(f"{reader.word_vectors} is not the file that the run was trained with")
        return reader

    def description(self) -> dict[str, Any]:
        """Return what is saved with the weights, for `described` to read."""
        return {
            "word_vectors": self.word_vectors,
            "encoder_layers": self.encoder_layers,
            "subcategories": self.subcategories,
            "entity_width": self.entity_width,
            "fingerprint": self._words.fingerprint,
        }

    @cached_property
    def encoder(self) -> TextEncoder:
        """The pretrained encoder, giving a row for each token."""
        return self.floor.by_token(self.encoder_layers)

    @cached_property
    def _words(self) -> TokenTable | WordFile:
        return WordFile(Path(self.word_vectors)) if self.word_vectors else TokenTable(self.floor)

    def sizes(self, floor: NewsModel) -> Sizes:
        """Return the widths of the inputs. Each one-hot has a place for the unknown."""
        return Sizes(
            word=self._word_width,
            entity=self.entity_width,
            categories=len(floor.categories) + 1,
            subcategories=len(self.subcategories) + 1,
        )

    @cached_property
    def _word_width(self) -> int:
        if "encoder" in self.reads:
            return self.encoder.frozen([""]).rows.shape[1]
        return self._words.split([""], limit=1).table.shape[1]

    def read(
        self, articles: Articles, floor: Encoded, sizes: Sizes, progress: Progress
    ) -> EncodedText:
        """Return these articles' inputs. `floor` is the default model's encoding of them."""
        details = articles.details
        nothing: list[list[int]] = [[]] * len(articles)
        abstract = self._field(torch.zeros(1, sizes.word), nothing)
        entities = self._field(torch.zeros(1, sizes.entity), nothing)
        if "encoder" in self.reads:
            states = self.encoder.frozen(articles.titles, progress)
            title: Field = states.padded
        else:
            words = self._words.split(articles.titles, TITLE_WORDS)
            states = self._pack(words.rows)
            title = self._field(words.table, words.rows)
            if "entities" in self.reads:
                entities = self._entities(articles, words)
        if details and "abstract" in self.reads:
            abstract_words = self._words.split(details.abstracts, ABSTRACT_WORDS)
            abstract = self._field(abstract_words.table, abstract_words.rows)
        table = TextTable(
            sizes=sizes,
            title=title,
            abstract=abstract,
            entities=entities,
            categories=floor.categories,
            subcategories=self.subcategory_numbers(articles).to(floor.categories),
        )
        return EncodedText(
            ids=floor.ids,
            states=replace(states, lengths=states.lengths.clamp(min=1)),
            categories=floor.categories,
            basis_rows=floor.basis_rows,
            table=table,
            floor=floor,
        )

    def subcategory_numbers(self, articles: Articles) -> Tensor:
        """Return each article's place in the one-hot of subcategories."""
        known = {name: i for i, name in enumerate(self.subcategories)}
        names = articles.details.subcategories if articles.details else [""] * len(articles)
        return torch.tensor([known.get(name, len(known)) for name in names])

    def _entities(self, articles: Articles, words: Words) -> Field:
        """Return the field that has, for each word of a title, the entity that it names."""
        details = articles.details
        vectors = details.entity_vectors() if details else None
        if details and vectors:
            known, array = vectors
            table = torch.from_numpy(array)
            if table.shape[1] != self.entity_width:
                raise InputError(
                    f"the entity vectors have {table.shape[1]} values, "
                    f"and in training had {self.entity_width}"
                )
            titles = zip(articles.ids, details.entities, words.spans, strict=True)
            rows = [_entity_rows(_mentions(id_, text), spans, known) for id_, text, spans in titles]
        else:
            table = torch.zeros(1, self.entity_width)
            rows = [[0] * len(title) for title in words.rows]
        packed = self._pack(rows)
        table = table.to(self.floor.hardware.device)

        def field(chosen: Tensor) -> tuple[Tensor, Tensor]:
            numbers, present = packed.padded(chosen)
            return table[numbers * present], present & (numbers > 0)

        return field

    def _field(self, table: Tensor, rows: Sequence[Sequence[int]]) -> Field:
        """Return the field in which each article's items are these rows of the table."""
        packed = self._pack(rows)
        table = table.to(self.floor.hardware.device)

        def field(chosen: Tensor) -> tuple[Tensor, Tensor]:
            numbers, present = packed.padded(chosen)
            return torch.embedding(table, numbers), present

        return field

    def _pack(self, rows: Sequence[Sequence[int]]) -> States:
        """Join the lists end to end, with a spare 0 so that padding always has a row to read."""
        device = self.floor.hardware.device
        lengths = torch.tensor([len(row) for row in rows], device=device)
        flat = torch.tensor([*chain.from_iterable(rows), 0], device=device)
        return States(flat, lengths.cumsum(0) - lengths, lengths)


def _entity_rows(
    mentions: list[tuple[str, int, int]], spans: list[tuple[int, int]], known: dict[str, int]
) -> list[int]:
    """Return, for each word, the row of the entity whose mention overlaps it, or else 0."""
    rows = [0] * len(spans)
    for entity, start, stop in mentions:
        for i, (word_start, word_stop) in enumerate(spans):
            if word_start < stop and start < word_stop:
                rows[i] = known.get(entity, 0)
    return rows


def _mentions(article: str, text: str) -> list[tuple[str, int, int]]:
    """Return each entity that MIND's JSON places in a title, with its start and its end."""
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
