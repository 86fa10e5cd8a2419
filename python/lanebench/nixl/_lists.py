"""Lists of descriptors. Their rows are packed, so that the engine reads them in one go."""

import io
import pickle
from array import array
from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import chain
from typing import Any, Generic, Self, TypeVar

from ._errors import error

Row = tuple[int, int, int]
"""Address, length and device."""
Entry = TypeVar("Entry")


class nixl_mem_t(IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


def is_table(descs: Any, *widths: int) -> bool:
    """Whether it is a NumPy array with that many columns."""
    return hasattr(descs, "__array_interface__") and descs.ndim == 2 and descs.shape[1] in widths


def packed(rows: Any, width: int) -> "array[int]":
    """The numbers of an array or of tuples, row after row."""
    if is_table(rows, width):
        if rows.dtype.kind not in "iu" or rows.dtype.itemsize != 8:
            raise ValueError(f"descriptors must be an array of uint64 or int64, not {rows.dtype}")
        return array("Q", rows.astype("uint64", copy=False).tobytes())
    if set(map(len, rows)) - {width}:
        raise TypeError(f"each descriptor needs {width} numbers")
    try:
        return array("Q", chain.from_iterable(rows))
    except OverflowError:
        raise TypeError("the numbers of a descriptor must be from 0 to 2**64 - 1") from None


class _List(Generic[Entry]):
    def __init__(self, mem_type: nixl_mem_t, descs: Any = ()) -> None:
        self._type = nixl_mem_t(mem_type)
        self._words = array("Q")
        self._extend(descs)

    def _extend(self, descs: Any) -> None:
        self._words += packed(descs, 3)

    def _entry(self, index: int) -> Entry:
        raise NotImplementedError

    def _row(self, index: int) -> Row:
        address, length, device = self._words[3 * index : 3 * index + 3]
        return address, length, device

    def _checked(self, index: int) -> int:
        if not 0 <= index < self.descCount():
            raise IndexError(f"there is no descriptor {index} among {self.descCount()}")
        return index

    def _table(self) -> "tuple[int, array[int]]":
        return self._type, self._words

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return len(self._words) // 3

    def isEmpty(self) -> bool:
        return not self._words

    def addDesc(self, desc: tuple[Any, ...]) -> None:
        self._extend([desc])

    append = addDesc

    def remDesc(self, index: int) -> None:
        del self._words[3 * self._checked(index) : 3 * index + 3]

    def clear(self) -> None:
        del self._words[:]

    def index(self, desc: tuple[Any, ...]) -> int:
        for index in range(self.descCount()):
            if self._row(index) == tuple(desc[:3]):
                return index
        raise error("NotFound", f"{desc} is not in the list")

    def print(self) -> None:
        print(self)

    def __getitem__(self, index: int) -> Entry:
        return self._entry(self._checked(index))

    def __iter__(self) -> Iterator[Entry]:
        return map(self._entry, range(self.descCount()))

    def __eq__(self, other: object) -> bool:
        same_kind = isinstance(other, type(self)) and self._type == other._type
        return same_kind and isinstance(other, _List) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._type.name}, {list(self)})"


class nixlXferDList(_List[Row]):
    """The blocks on one side of a transfer."""

    def _entry(self, index: int) -> Row:
        return self._row(index)

    def __reduce__(self) -> tuple[type[Self], tuple[int], bytes]:
        return type(self), (int(self._type),), self._words.tobytes()

    def __setstate__(self, words: bytes) -> None:
        self._words = array("Q", words)


class nixlRegDList(_List[tuple[int, int, int, bytes]]):
    """Ranges to register, each with a string that only `query_memory` reads."""

    def __init__(self, mem_type: nixl_mem_t, descs: Any = ()) -> None:
        self._texts: list[bytes] = []
        self._owners: list[object] = []
        super().__init__(mem_type, descs)

    @classmethod
    def _owning(cls, mem_type: nixl_mem_t, rows: Iterable[Row], owners: list[object]) -> Self:
        made = cls(mem_type, [(*row, b"") for row in rows])
        made._owners = owners
        return made

    def _extend(self, descs: Any) -> None:
        if is_table(descs, 3):
            rows, texts = descs, [b""] * len(descs)
        elif any(len(desc) != 4 or not isinstance(desc[3], str | bytes) for desc in descs):
            raise TypeError("each registration needs an address, a length, a device and a string")
        else:
            rows = [desc[:3] for desc in descs]
            texts = [text.encode() if isinstance(text, str) else text for *_, text in descs]
        super()._extend(rows)
        self._texts += texts
        self._owners += [None] * len(texts)

    def _entry(self, index: int) -> tuple[int, int, int, bytes]:
        return *self._row(index), self._texts[index]

    def remDesc(self, index: int) -> None:
        super().remDesc(index)
        del self._texts[index], self._owners[index]

    def clear(self) -> None:
        super().clear()
        del self._texts[:], self._owners[:]

    def trim(self) -> nixlXferDList:
        trimmed = nixlXferDList(self._type)
        trimmed._words += self._words
        return trimmed

    def __reduce__(self) -> tuple[type[Self], tuple[int, list[tuple[int, int, int, bytes]]]]:
        return type(self), (int(self._type), list(self))


class _Unpickler(pickle.Unpickler):
    """The bytes come from a peer, so they may name nothing that would run."""

    def find_class(self, module: str, name: str) -> Any:
        for known in nixlXferDList, nixlRegDList:
            if (module, name) == (known.__module__, known.__name__):
                return known
        raise error("Mismatch", f"{module}.{name} is not a descriptor list of lanebench.nixl")


def unpickled(serialized: bytes) -> Any:
    return _Unpickler(io.BytesIO(serialized)).load()
