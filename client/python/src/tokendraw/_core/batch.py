"""A call's options on the host, in the form that a request to a server holds them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendraw._core import host_values
from tokendraw._core.drafts import Grid, check_outputs, flatten, read_drafts, read_parents
from tokendraw._core.errors import CONVERSION_ERRORS, InvalidArgumentError
from tokendraw._core.host_values import ID_LISTS, ids_below
from tokendraw._core.logits import Array, Logits
from tokendraw._core.parameters import PARAMETERS
from tokendraw._core.settings import Settings
from tokendraw.v1 import sampler_pb2 as pb

# A request has no dense histories, so each is added to a list.
_DENSE_HISTORIES = {
    "output_token_counts": ("output_token_ids", host_values.read_counts),
    "prompt_mask": ("prompt_token_ids", host_values.read_bitmask),
}
# The parameters that a server before revision 1 ignores, and the values for which it may.
_NEUTRAL_VALUES = {
    name: (None, parameter.default)
    for name, parameter in PARAMETERS.items()
    if pb.Params.DESCRIPTOR.fields_by_name[name].number >= pb.Params.DRAW_FIELD_NUMBER
} | {"draw": (None, pb.DRAW_UNSPECIFIED, pb.DRAW_CUMULATIVE)}


class Batch(Settings):
    """One call's checked arguments.

    A parameter is in `common` or, with an entry per sequence, in `columns`, by its name in the
    Params message. Without drafts, each output is a sequence. There is always a seed, so that a
    retry draws the same token.
    """

    indices: NDArray[np.int32] | None = None
    mask: Array = None
    logprob_token_ids: NDArray[np.int32] = np.empty(0, np.int32)
    target_ids: NDArray[np.int32] | None = None
    drafts: list[pb.Draft] | None = None
    grid: Grid | None = None
    has_lists = False
    # The least revision of sampler.proto that a server must know.
    revision = 0
    _slots: list[int] | None = None

    def __init__(self, logits: Array, options: Any) -> None:
        if "drafts" in options:
            logits, self.grid = flatten(logits, options)
        self.logits = logits = Logits(logits)
        super().__init__(options, logits.rows, logits.vocab)
        self.sequences = self.outputs
        self.common: dict[str, Any] = {}
        self.columns: dict[str, list[Any]] = {}
        try:
            if (drafts := options.get(name := "drafts")) is not None:
                self._set_drafts(drafts)
            if (parents := options.get(name := "draft_parents")) is not None:
                self._set_parents(read_parents(parents, drafts))
            if (slots := options.get(name := "slots")) is not None:
                self._set_slots(slots)
            self._set_seed(options.get(name := "seed"))
            for name, value in options.items():
                if value is not None and name != "seed":
                    self._set(name, value)
            for name, (history, read) in _DENSE_HISTORIES.items():
                if options.get(name) is not None:
                    self._extend(history, read(options[name], logits.vocab, self._select))
        except CONVERSION_ERRORS as error:
            raise InvalidArgumentError(f"{name}: {error}") from None

    def streams(self) -> list[int]:
        """Each sequence's stream. Only sequences that share one seed need telling apart."""
        if "stream" in self.columns:
            return [stream or 0 for stream in self.columns["stream"]]
        first = self.common.get("stream", 0)
        if "seed" in self.columns:
            return [first] * self.sequences
        return [(first + sequence) % 2**32 for sequence in range(self.sequences)]

    def _set(self, name: str, value: Any) -> None:
        vocab = self.logits.vocab
        if name in PARAMETERS:
            self._store(name, value := host_values.read_parameter(name, value, self._select))
            if name in _NEUTRAL_VALUES:
                values = value if type(value) is list else [value]
                self.revision |= any(entry not in _NEUTRAL_VALUES[name] for entry in values)
        elif name in ID_LISTS:
            self.has_lists = True
            self._store(name, host_values.read_id_lists(name, value, vocab, self._select))
        elif name == "logit_bias":
            self._store(name, host_values.read_biases(value, vocab, self._select))
        elif name == "logprob_token_ids":
            self.logprob_token_ids = ids_below(vocab, value)
        elif name == "indices":
            self.indices = ids_below(self.logits.rows, value)
        elif name == "mask":
            self._set_mask(value)
        elif name == "target_ids":
            self.revision, self.target_ids = 1, host_values.any_ids(value)
            if len(value) != self.outputs:
                raise ValueError(f"{len(value)} entries for {self.outputs} outputs")
        elif name == "entropy" and value:
            self.revision = 1

    def _store(self, name: str, value: Any) -> None:
        if type(value) is list:
            self.columns[name] = value
        elif value is not None:
            self.common[name] = value

    def _select(self, entries: int) -> Iterable[int]:
        """The entry of a parameter that each sequence uses."""
        if self._slots is None:
            if entries != self.sequences:
                raise ValueError(
                    f"{entries} entries for {self.sequences} {self._unit()}s; "
                    f"give one value or one per {self._unit()}"
                )
            return range(entries)
        if max(self._slots) >= entries:
            raise ValueError(f"{entries} entries, but slots holds {max(self._slots)}")
        return self._slots

    def _set_slots(self, slots: Any) -> None:
        self._slots = ids_below(2**31, slots).tolist()
        if len(slots) != self.sequences:
            raise ValueError(f"{len(slots)} entries for {self.sequences} {self._unit()}s")

    def _unit(self) -> str:
        return "output" if self.drafts is None else "sequence"

    def _set_drafts(self, value: Any) -> None:
        drafts = read_drafts(value)
        check_outputs(len(drafts), sum(map(len, drafts)), self.outputs)
        self.drafts = [pb.Draft(token_ids=draft.tolist()) for draft in drafts]
        self.sequences, self.revision = len(drafts), 1

    def _set_parents(self, parents: Any) -> None:
        for sequence, draft in enumerate(self.drafts or ()):
            if (own := parents[sequence] if type(parents) is list else parents) is not None:
                draft.parents.extend(own.tolist())

    def _set_seed(self, value: Any) -> None:
        # What the result reports stays per slot, so that it can be passed again.
        self.seed = seed = host_values.read_seed(value)
        if isinstance(seed, list):
            seed = [seed[entry] for entry in self._select(len(seed))]
        self._store("seed", seed)

    def _set_mask(self, mask: Any) -> None:
        host_values.check_words(mask)
        self.mask = mask[None] if mask.ndim == 1 else mask
        shape = self.mask.shape
        if len(shape) != 2 or shape[0] not in (1, self.outputs) or not shape[1]:
            raise ValueError(f"expected [words] or [{self.outputs}, words], not {list(mask.shape)}")

    def _extend(self, history: str, additions: list[Any]) -> None:
        self.has_lists = True
        lists = self.columns.get(history) or [self.common.pop(history, None)] * self.sequences
        self.columns[history] = [
            added if ids is None else np.concatenate([ids, added])
            for ids, added in zip(lists, additions, strict=True)
        ]
