"""Which kernels to train, and how much of each."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from omtoolkit.runtime.formats import c_array, framing, train_config
from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int

_LARGEST_KERNEL_INDEX = 2**16 - 1


_RANKS = tuple(Rank)


def require_plan_path(path: files.PathLike) -> None:
    """One argument left out of a command line must not cost the user their weights."""
    with files.opened(path) as file:
        content = file.read_bytes() if file.is_file() else b""
        if file.suffix.lower() in (".circle", ".tflite", ".wof") or framing.holds_weights(content):
            raise ToolkitError("a plan may not take the place of a model, weights or a checkpoint")


class TrainPlan:
    """A rank for each listed kernel, or with `TrainPlan.last(n)` the last n kernels in full."""

    __slots__ = ("_last", "_ranks")

    def __init__(self, ranks: Mapping[int, str]) -> None:
        if not isinstance(ranks, Mapping) or not ranks:
            raise ToolkitError("a plan maps at least one kernel index to a rank, as {2: 'all'}")
        checked = {}
        for index, rank in ranks.items():
            require_choice(f"the rank of kernel {index}", rank, _RANKS)
            checked[require_int("a kernel index", index, 0, _LARGEST_KERNEL_INDEX)] = Rank(rank)
        self._ranks = dict(sorted(checked.items()))
        self._last: int | None = None

    @classmethod
    def last(cls, n: int) -> Self:
        """The device's `num_train_layers`: it counts weightless kernels too, and 0 means all."""
        plan = cls.__new__(cls)
        plan._ranks, plan._last = {}, require_int("the number of kernels to train", n, 0)
        return plan

    def with_ranks(self, ranks: Mapping[int, Rank]) -> Self:
        """The same plan, knowing which kernels it trains in one model, so that it can be saved."""
        plan = copy.copy(self)
        plan._ranks = dict(ranks)
        return plan

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        with files.reading(path) as content:
            if Path(path).suffix.lower() in c_array.SUFFIXES:
                content = c_array.parse_arrays(content)[0]
            numbers = train_config.parse_ranks(content)
            if not numbers:
                raise ToolkitError("the file lists no kernels")
            for index, number in numbers.items():
                require_int(f"the rank of kernel {index}", number, 0, len(_RANKS) - 1)
            return cls({index: _RANKS[number] for index, number in numbers.items()})

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str(plan)`: "2:all 7:only_bias" or "last 3". "2,7" means all of each."""
        words = text.replace(",", " ").replace("=", ":").replace(": ", ":").lower().split()
        try:
            if words and words[0].startswith("last"):
                return cls.last(int("".join(words).removeprefix("last").lstrip(":")))
            pairs = [word.partition(":") for word in words]
            ranks = {int(index): rank or "all" for index, _, rank in pairs}
        except ValueError as error:
            raise ToolkitError(
                f"{text!r} is neither a plan file nor a plan like '2:all,7:only_bias' or 'last:3'"
            ) from error
        if len(ranks) != len(pairs):
            raise ToolkitError(f"{text!r} lists a kernel twice")
        return cls(ranks)

    @property
    def ranks(self) -> dict[int, Rank]:
        """Empty for a last-n plan, unless a sweep or a run has tied it to a model."""
        return dict(self._ranks)

    @property
    def num_train_layers(self) -> int | None:
        """None for a plan of ranks."""
        return self._last

    def file_content(self) -> bytes:
        """The device's train config file."""
        if not self._ranks:
            raise ToolkitError(
                f"a last-n plan has no train config file: set num_of_train_layers = {self._last} "
                "on the device, or save om.as_ranks(model, plan)"
            )
        numbers = {index: _RANKS.index(rank) for index, rank in self._ranks.items()}
        return train_config.serialize_ranks(numbers)

    def save(self, path: files.PathLike) -> None:
        """Write the device's train config file, or with a C suffix the same bytes as a header."""
        content = self.file_content()
        require_plan_path(path)
        if Path(path).suffix.lower() in c_array.SUFFIXES:
            comment = (
                f"Plan {self}, for training_config_info_data in onert-micro. It holds no settings: "
                "om.export writes those too"
            )
            content = c_array.c_header(content, Path(path).stem, comment, "char").encode()
        files.write_atomically(path, content)

    @property
    def _key(self) -> tuple[object, ...]:
        return (-1, *self._ranks.items()) if self._last is None else (self._last,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainPlan) and self._key == other._key

    def __lt__(self, other: "TrainPlan") -> bool:
        return self._key < other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        if self._last is not None:
            return f"last {self._last}"
        return " ".join(f"{index}:{rank}" for index, rank in self._ranks.items())

    def __repr__(self) -> str:
        if self._last is not None:
            return f"TrainPlan.last({self._last})"
        return f"TrainPlan({self._ranks})"
