"""One pass over an impression log, in any row order, into a row for each list and counts for each item."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from evenrank.catalog.keys import KeyIndex, Keys, Rows, first_appearances
from evenrank.errors import InputError
from evenrank.experiments.reading.summary import MAX_TONES, UNLABELLED, Summary, summarise

NEVER_SHOWN = -2
MAX_ARMS = 50
WORKERS = 2
SHARED = ("user", "variant", "period", "focal")  # the same in all the rows of a list


@dataclass(frozen=True)
class Log:
    """`lists` has the columns of `Summary.runs`, with users and focal items as numbers."""

    lists: pl.DataFrame
    rows: int
    simulated: bool  # whether any row is simulated
    tones: tuple[str, ...]  # in the order met
    user_keys: Keys  # each user's fingerprint
    example_user: str
    item_tones: NDArray[np.int8]  # an index into `tones`, UNLABELLED or NEVER_SHOWN
    item_counts: dict[str, NDArray[np.uint32]]  # for each arm during the experiment: impressions and saves


def reduce_log(batches: Iterable[pl.DataFrame]) -> Log:
    tally, example_user = _Tally(), ""
    with ThreadPoolExecutor(WORKERS) as pool:
        for summary in pool.map(summarise, filter(len, batches), buffersize=WORKERS):
            example_user = example_user or summary.first_user
            tally.add(summary)
    if not tally.rows:
        raise InputError("it has no rows; export the log again")
    lists = tally.lists.table()
    arms = pl.Series("variant", tally.arms, pl.Enum(tally.arms))
    return Log(
        lists=lists.with_columns(arms.gather(lists["variant"])),
        rows=tally.rows,
        simulated=tally.simulated,
        tones=tuple(tally.tones),
        user_keys=tally.users.keys.values,
        example_user=example_user,
        item_tones=tally.item_tones,
        item_counts={arm: tally.item_counts[:, index].T for index, arm in enumerate(tally.arms)},
    )


class _Lists:
    """Sums each list's runs as they come, so that memory follows the number of lists, not of rows."""

    def __init__(self) -> None:
        self._index = KeyIndex()
        self._shared_columns: list[pl.DataFrame] = []
        self._sums: dict[str, NDArray[Any]] = {}
        self._times = np.empty(0, "datetime64[us]")

    def add(self, runs: pl.DataFrame) -> None:
        known = self._index.count
        number = self._index.place(runs["key"].to_numpy(writable=True))
        count, first = self._index.count, first_appearances(number, known)
        self._shared_columns.append(runs.select(SHARED)[first])
        times = runs["ts"].to_numpy()
        self._times.resize(count, refcheck=False)
        self._times[known:] = times[first]
        np.minimum.at(self._times.view(np.int64), number, times.view(np.int64))
        for column in runs.drop("key", "ts", *SHARED):
            amounts = column.to_numpy()
            sums = self._sums.setdefault(column.name, np.zeros(0, amounts.dtype))
            sums.resize(count, refcheck=False)
            combine = np.maximum if column.name.startswith("height:") else np.add
            combine.at(sums, number, amounts)

    def table(self) -> pl.DataFrame:
        for sums in self._sums.values():  # the last batches may have lacked a tone or an action
            sums.resize(self._index.count, refcheck=False)
        return pl.concat(self._shared_columns, rechunk=True).with_columns(ts=self._times, **self._sums)


class _Tally:
    def __init__(self) -> None:
        self.users, self.items, self.lists = KeyIndex(), KeyIndex(), _Lists()
        self.rows, self.simulated = 0, False
        self.tones: list[str] = []
        self.arms: list[str] = []
        self.item_tones = np.empty(0, np.int8)
        self.item_counts = np.zeros((0, 0, 2), np.uint32)

    def add(self, batch: Summary) -> None:
        self.rows += len(batch.item)
        self.simulated |= batch.simulated
        self.tones += [name for name in batch.tones if name not in self.tones]
        self.arms += sorted(set(batch.runs["variant"].unique().drop_nulls()) - set(self.arms))
        if len(self.arms) > MAX_ARMS:
            raise InputError(f"variant has over {MAX_ARMS} values; it should name each user's arm")
        if len(self.tones) > MAX_TONES:
            raise InputError(f"skin_tone has over {MAX_TONES} values; merge them into fewer groups")
        runs = batch.runs.with_columns(
            variant=pl.col("variant").cast(pl.Enum(self.arms)).to_physical().cast(pl.UInt8),
            user=self.users.place(batch.runs["user"].to_numpy(writable=True)).astype(np.uint32),
            focal=self.items.place(batch.runs["focal"].to_numpy(writable=True)).astype(np.uint32),
        )
        self._count_items(batch, runs)
        self.lists.add(runs)

    def _count_items(self, batch: Summary, runs: pl.DataFrame) -> None:
        item = self.items.place(batch.item)
        new_items = self.items.count - len(self.item_tones)
        new_arms = len(self.arms) - self.item_counts.shape[1]
        if new_items or new_arms:
            self.item_tones = np.pad(self.item_tones, (0, new_items), constant_values=NEVER_SHOWN)
            self.item_counts = np.pad(self.item_counts, ((0, new_items), (0, new_arms), (0, 0)))
        arm = runs.select(pl.when(pl.col("period") == "during").then("variant").cast(pl.Int8).fill_null(-1))
        arms = np.repeat(arm.to_series().to_numpy(), batch.lengths)
        tone_index = np.array([*map(self.tones.index, batch.tones), UNLABELLED], np.int8)
        _count(self.item_counts, self.item_tones, item, arms, batch.saved, batch.tone, tone_index)


@njit(cache=True, nogil=True)
def _count(
    counts: NDArray[np.uint32],
    item_tones: NDArray[np.int8],
    item: Rows,
    arm: NDArray[np.int8],
    saved: NDArray[np.bool_],
    tone: NDArray[np.int8],
    tone_index: NDArray[np.int8],
) -> None:
    for row in range(len(item)):
        if item_tones[item[row]] < 0:  # an item keeps the first label that it is shown with
            item_tones[item[row]] = tone_index[tone[row]]
        if arm[row] >= 0:
            counts[item[row], arm[row], 0] += 1
            counts[item[row], arm[row], 1] += saved[row]
