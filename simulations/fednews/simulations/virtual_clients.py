"""Many readers' devices in one process, batched into tensors."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from fednews.server.device_model import DeviceModel, click_losses
from fednews.server.hardware import Hardware
from fednews.server.shelf import Shelf
from fednews.shared.rounds import Publication
from fednews.simulations.batching import clipped_sum, reader_gradients, slices
from fednews.simulations.examples import Examples
from fednews.simulations.log import Log

# The most values gathered for one chunk, which bounds its memory.
CHUNK_VALUES = {"cpu": 12_000_000, "cuda": 300_000_000}


class VirtualClients:
    """Computes what devices compute before noise. Readers are numbered as in the log."""

    def __init__(self, log: Log, publication: Publication, hardware: Hardware) -> None:
        epoch, shape = publication.epoch, publication.shape
        self._hardware = hardware
        self._shape = shape
        self._shelf = Shelf.held(epoch, hardware.device)
        self._model = DeviceModel(publication.model, epoch).to(hardware.device)
        self._examples = Examples.cut(log, epoch.ids, shape, hardware.device)

    def clipped_sum(
        self, weights: NDArray[np.float32], readers: NDArray[np.int64], clip: float
    ) -> NDArray[np.float64]:
        self._load(weights)
        chunks = [impressions for _, impressions in self._chunks(readers)]
        return clipped_sum(self._model, chunks, self._losses, clip, self._hardware).cpu().numpy()

    def vectors(
        self, weights: NDArray[np.float32], readers: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Return each reader's own gradient, unclipped: [readers, length]."""
        self._load(weights)
        vectors = np.zeros((len(readers), len(weights)), np.float32)
        for places, impressions in self._chunks(readers):
            gradients = reader_gradients(self._model, impressions, self._losses, self._hardware)
            vectors[places] = gradients.vectors().cpu().numpy()
        return vectors

    def _load(self, weights: NDArray[np.float32]) -> None:
        vector = torch.tensor(weights, device=self._hardware.device)
        vector_to_parameters(vector, self._model.parameters())

    def _losses(self, model: DeviceModel, impressions: Tensor) -> Tensor:
        batch = self._examples.batch(impressions)
        return click_losses(model(self._shelf, batch), batch)

    def _chunks(self, readers: NDArray[np.int64]) -> list[tuple[NDArray[np.int64], Tensor]]:
        """Group readers of like size: their places in `readers`, and their impressions.

        A reader with nothing to train on is in no chunk, and so adds zeros.
        """
        by_reader, device = self._examples.by_reader, self._hardware.device
        numbers = torch.tensor(readers, device=device)
        counts = by_reader.lengths[numbers].cpu().numpy()
        dim, candidates = self._shelf.content.shape[1], self._shape.candidates
        chunks = []
        for count in np.unique(counts[counts > 0]).tolist():
            places = np.flatnonzero(counts == count)
            impressions = by_reader.padded(numbers[places], count)
            history = self._examples.history.lengths[impressions].amax(1)
            history, order = history.sort(descending=True, stable=True)
            places, impressions = places[order.cpu().numpy()], impressions[order]
            values = count * ((history + candidates) * dim + history * candidates).cpu().numpy()
            runs = slices(values, CHUNK_VALUES[device.type])
            chunks += [(places[run], impressions[run]) for run in runs]
        return chunks
