"""Arrays of many lengths in one memory-mapped file, found by their clip's digest."""

import json
import mmap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Blocks = Iterable[NDArray[Any]]


def write_shard(folder: Path, clips: Iterable[tuple[str, Iterable[Blocks]]]) -> None:
    """Stores each clip's arrays. An array comes as blocks, so that it need not fit in memory."""
    index: dict[str, Any] = {"type": "<i2", "row_shape": [], "clips": {}}
    rows = 0
    with (folder / "values.bin").open("wb") as stream:
        for clip_digest, arrays in clips:
            edges = [rows]
            for blocks in arrays:
                for block in blocks:
                    index |= {"type": block.dtype.str, "row_shape": block.shape[1:]}
                    stream.write(np.ascontiguousarray(block).reshape(-1).data)
                    rows += len(block)
                edges.append(rows)
            index["clips"][clip_digest] = edges
    (folder / "index.json").write_bytes(json.dumps(index).encode())


class Shards:
    """Finds any clip of some shards by its digest."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._clips: dict[str, tuple[Path, NDArray[Any], list[int]]] = {}
        for folder in folders:
            index = json.loads((folder / "index.json").read_bytes())
            path = folder / "values.bin"
            values = _map_file(path, index["type"], index["row_shape"])
            self._clips |= {clip: (path, values, edges) for clip, edges in index["clips"].items()}

    def arrays(self, clip_digest: str) -> Arrays:
        _, values, edges = self._clips[clip_digest]
        return [values[start:end] for start, end in pairwise(edges)]

    def blocks(self, clip_digest: str, samples: int = 2**20) -> Iterator[NDArray[Any]]:
        """Yields a clip's sound. It is read, since mapped pages would count as used memory."""
        path, values, (start, end) = self._clips[clip_digest]
        for at in range(start, end, samples):
            yield np.fromfile(
                path, values.dtype, min(samples, end - at), offset=at * values.itemsize
            )


class Selection(Sequence[Arrays]):
    """Some clips of `Shards`, in a given order."""

    def __init__(self, shards: Shards, clip_digests: Sequence[str]) -> None:
        self._shards, self._digests = shards, clip_digests

    def __len__(self) -> int:
        return len(self._digests)

    @overload
    def __getitem__(self, position: int) -> Arrays: ...
    @overload
    def __getitem__(self, position: slice) -> "Selection": ...
    def __getitem__(self, position: int | slice) -> "Arrays | Selection":
        if isinstance(position, slice):
            return Selection(self._shards, self._digests[position])
        return self._shards.arrays(self._digests[position])


def _map_file(path: Path, dtype: str, row_shape: Sequence[int]) -> NDArray[Any]:
    """Maps the file as a plain array, since slices of np.memmap are several times slower."""
    if not path.stat().st_size:
        return np.zeros((0, *row_shape), dtype)
    with path.open("rb") as stream:
        mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(mapped, dtype).reshape(-1, *row_shape)
