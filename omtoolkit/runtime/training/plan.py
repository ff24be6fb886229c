"""Which kernels to train, and how much of each."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from omtoolkit.runtime.formats import c_array, framing, train_config
from omtoolkit.runtime.kernel import Rank
from omtoolkit.runtime.support import files
from omtoolkit.runtime.support.errors import ToolkitError, require_choice, require_int

_LARGEST_KERNEL_INDEX = 2**16 - 1
_NUMBER = re.compile(r"[-+]?[\d.]+")
_RANKS = tuple(Rank)


def require_plan_path(path: files.PathLike) -> None:
    """Refuse to write a plan over a model or its weights, as a missing argument could cause."""
    with files.opened(path) as file:
        content = file.read_bytes() if file.is_file() else b""
        if file.suffix.lower() in (".circle", ".tflite", ".wof") or framing.holds_weights(content):
            raise ToolkitError("a plan may not take the place of a model, weights or a checkpoint")


class TrainPlan:
    """A rank for each listed kernel, or with `TrainPlan.last(n)` the last n kernels in full.

    A kernel is given by its index. A layer's name stands for all of its kernels that can learn,
    and holds across conversions.
    """

    _named: Mapping[str, Rank] = MappingProxyType({})
    _words = ""  # The same plan by its layers' names, where that is clearer than by kernel.

    def __init__(self, ranks: Mapping[Any, str]) -> None:
        if not isinstance(ranks, Mapping) or not ranks:
            raise ToolkitError("a plan maps at least one kernel index to a rank, as {2: 'all'}")
        checked, named = {}, {}
        for key, rank in ranks.items():
            require_choice(f"the rank of kernel {key}", rank, _RANKS)
            if isinstance(key, str) and key and not _NUMBER.fullmatch(key):
                named[str(key)] = Rank(rank)
            else:
                checked[require_int("a kernel index", key, 0, _LARGEST_KERNEL_INDEX)] = Rank(rank)
        self._ranks, self._named = dict(sorted(checked.items())), dict(sorted(named.items()))
        self._last: int | None = None

    @classmethod
    def last(cls, n: int) -> Self:
        """The device's `num_train_layers`: it counts weightless kernels too, and 0 means all."""
        plan = cls.__new__(cls)
        plan._ranks, plan._named = {}, {}
        plan._last = require_int("the number of kernels to train", n, 0)
        return plan

    def with_ranks(self, ranks: Mapping[int, Rank], words: str = "") -> Self:
        """The same plan, knowing which kernels it trains in one model, so that it can be saved.

        It prints as `words`, if those are given and it is no last-n plan.
        """
        plan = copy.copy(self)
        plan._ranks, plan._named, plan._words = dict(ranks), {}, words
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
        """The inverse of `str(plan)`: "2:all dense_1:only_bias", "last 3" or "all".

        A kernel without a rank, as in "2,7", is trained in full.
        """
        words = text.replace(",", " ").replace("=", ":").replace(": ", ":").split()
        if text.strip().lower() == "all":
            return cls.last(0)
        try:
            if last := re.fullmatch(r"last:?(-?\d+)", "".join(words).lower()):
                return cls.last(int(last[1]))
            pairs = [word.rsplit(":", 1) if ":" in word else (int(word), "") for word in words]
            ranks = {
                int(key) if _NUMBER.fullmatch(str(key)) else key: str(rank).lower() or "all"
                for key, rank in pairs
            }
        except ValueError as error:
            raise ToolkitError(
                f"{text!r} is neither a plan file nor a plan like '2:all,dense_1:only_bias' or "
                "'last:3'"
            ) from error
        if len(ranks) != len(pairs):
            raise ToolkitError(f"{text!r} lists a kernel twice")
        return cls(ranks)

    @property
    def ranks(self) -> dict[int, Rank]:
        """By kernel index. Last-n and named layers are missing until a model resolves them."""
        return dict(self._ranks)

    @property
    def named_ranks(self) -> dict[str, Rank]:
        """The layers that were given by name."""
        return dict(self._named)

    @property
    def num_train_layers(self) -> int | None:
        """None for a plan of ranks."""
        return self._last

    def file_content(self) -> bytes:
        """The device's train config file."""
        if self._named:
            raise ToolkitError("the device knows no layer names; save om.as_ranks(model, plan)")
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
        if self._last is not None:
            return (self._last,)
        return (-1, (*self._ranks.items(),), (*self._named.items(),))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainPlan) and self._key == other._key

    def __lt__(self, other: "TrainPlan") -> bool:
        return self._key < other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        if self._last is not None:
            return f"last {self._last}" if self._last else "all"
        ranks = self._ranks | self.named_ranks
        return self._words or " ".join(f"{key}:{rank}" for key, rank in ranks.items())

    def __repr__(self) -> str:
        if self._last is not None:
            return f"TrainPlan.last({self._last})"
        return f"TrainPlan({self._ranks | self.named_ranks})"
