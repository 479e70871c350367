"""Finding the points of a square column without visiting the rest of the cloud."""

import numpy as np

from pointmtl_tf.errors import UserError

_CHUNK = 1 << 20


class ColumnIndex:
    """A cloud's rows, sorted by their cell of an xy grid that starts at the minimum corner.

    A window is a square of cells, given by its first cell and its side. Its points are a few runs
    of `order`, so they can be counted and sampled in time that does not grow with their number.
    """

    def __init__(self, xyz: np.ndarray, cell: float) -> None:
        self._xyz = xyz
        self.cell = cell
        self._corner = np.array([xyz[:, 0].min(), xyz[:, 1].min()], np.float64)
        last = self.cell_at(np.array([xyz[:, 0].max(), xyz[:, 1].max()]))
        self._height = int(last[1]) + 1
        row_bits = len(xyz).bit_length()
        if (int(last[0]) + 1) * self._height >= 1 << (63 - row_bits) or row_bits > 31:
            raise UserError(
                f"A cloud of {len(xyz):,} points that spans {np.ptp(xyz, axis=0).tolist()} is too "
                f"large for cells of {cell:.3g}. Check its units, and remove stray points."
            )
        # One sort of (cell, row) pairs packed in a word is several times faster than an argsort.
        packed = np.arange(len(xyz))
        for start in range(0, len(xyz), _CHUNK):
            cells = self.cell_at(xyz[start : start + _CHUNK])
            packed[start : start + _CHUNK] |= (cells[:, 0] * self._height + cells[:, 1]) << row_bits
        packed.sort()
        self.order = np.empty(len(xyz), np.int32)
        np.bitwise_and(packed, (1 << row_bits) - 1, out=self.order, casting="unsafe")
        packed >>= row_bits
        self._starts = np.flatnonzero(np.concatenate([[True], packed[1:] != packed[:-1], [True]]))
        self._keys = packed[self._starts[:-1]]

    def cell_at(self, points: np.ndarray) -> np.ndarray:
        """The cells `[..., 2]` of points `[..., 2 or 3]`."""
        return np.floor((points[..., :2] - self._corner) / self.cell).astype(np.int64)

    def windows(self, stride: int, reach: int) -> np.ndarray:
        """`[W, 2]` first cells of non-empty windows of side `stride * reach`, `stride` apart."""
        tiles = np.unique(
            self._keys // self._height // stride * self._height
            + self._keys % self._height // stride
        )
        back = np.indices((reach, reach)).reshape(2, -1).T
        firsts = (np.stack(np.divmod(tiles, self._height), 1)[:, None] - back).reshape(-1, 2)
        return np.unique(firsts[(firsts >= 0).all(axis=1)], axis=0) * stride

    def count(self, first: np.ndarray, side: int) -> int:
        """How many points a window holds."""
        return int(self._runs(first, side)[1].sum())

    def rows(self, first: np.ndarray, side: int, picks: np.ndarray | None = None) -> np.ndarray:
        """The rows of a window's points: all, or those numbered `picks` among them."""
        starts, lengths = self._runs(first, side)
        ends = np.cumsum(lengths)
        shifts = starts - (ends - lengths)
        if picks is None:
            return self.order.take(np.arange(ends[-1]) + np.repeat(shifts, lengths))
        return self.order.take(picks + shifts.take(np.searchsorted(ends, picks, side="right")))

    def inside(self, rows: np.ndarray, first: np.ndarray, side: int) -> np.ndarray:
        """Which of `rows` lie in a window."""
        x, y = (self.cell_at(self._xyz.take(rows, axis=0)) - first).T
        return (x >= 0) & (x < side) & (y >= 0) & (y < side)

    def _runs(self, first: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = int(first[0]), int(first[1])
        lines = np.arange(x, x + side) * self._height
        low, high = (min(max(edge, 0), self._height) for edge in (y, y + side))
        starts = self._starts.take(np.searchsorted(self._keys, lines + low))
        return starts, self._starts.take(np.searchsorted(self._keys, lines + high)) - starts
