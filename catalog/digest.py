"""A small hash of every field of every item in a catalog file, to tell what the next file changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from compression import zstd
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128

from evenrank.catalog.attributes import KnownAttributes, attribute_name, encode, value_keys
from evenrank.catalog.changes import ATTRIBUTE, TONE, VECTOR
from evenrank.catalog.items import ItemBatch
from evenrank.catalog.keys import NO_KEYS, Keys, key_of, keys_of
from evenrank.catalog.tones import Tones, plain_name

_FINGERPRINT = np.dtype("<u4")  # 0 stands for no value


class _Part(msgspec.Struct, array_like=True):
    """One batch of rows. The fingerprints are compressed, as most columns repeat a few values."""

    keys: bytes
    fingerprints: dict[str, bytes]  # by field


@dataclass
class Digest:
    parts: list[bytes] = field(default_factory=list)
    labelled: int = 0  # items that have a tone
    attributes: KnownAttributes = field(default_factory=dict)

    @classmethod
    def of(cls, batches: Iterable[ItemBatch], tones: Tones) -> Self:
        digest = cls()
        for batch in batches:
            digest.add(batch, tones)
        return digest

    def add(self, batch: ItemBatch, tones: Tones) -> None:
        hashes = defaultdict[str, list[int]](lambda: [0] * len(batch.ids))
        numeric = set()
        for at, attributes in enumerate(batch.attributes):
            for spelling, value in attributes.items():
                name = attribute_name(spelling)
                if type(value) is list:
                    hashes[name][at] = key_of(str(value_keys(value)))
                else:  # by its key, so that a column which is read as another type has not changed
                    hashes[name][at], number = encode(value)
                    if number == number:
                        numeric.add(name)
        self.attributes |= {name: name in numeric or self.attributes.get(name, False) for name in hashes}
        self.labelled += int(np.count_nonzero(batch.groups < tones.unlabelled))

        labels = {label: key_of(plain_name(label)) if label else 0 for label in set(batch.labels)}
        columns = {ATTRIBUTE + name: hashes[name] for name in sorted(hashes)}
        columns[TONE] = [labels[label] for label in batch.labels]
        columns[VECTOR] = [xxh3_64_intdigest(vector.tobytes()) for vector in batch.vectors]
        fingerprints = {
            name: zstd.compress(np.array(column, np.uint64).astype(_FINGERPRINT).tobytes())
            for name, column in columns.items()
        }
        self.parts.append(msgspec.msgpack.encode(_Part(keys_of(batch.ids).tobytes(), fingerprints)))

    def checksum(self) -> str:
        checksum = xxh3_128()
        for part in self.parts:
            checksum.update(part)
        return checksum.hexdigest()

    def _decoded(self) -> Iterator[tuple[Keys, dict[str, bytes]]]:
        for encoded in self.parts:
            part = msgspec.msgpack.decode(encoded, type=_Part)
            yield np.frombuffer(part.keys, np.int64), part.fingerprints

    def item_keys(self) -> Keys:
        return np.concatenate([NO_KEYS, *(keys for keys, _ in self._decoded())])

    def rows(self, item_ids: Collection[str]) -> dict[str, dict[str, int]]:
        """The fingerprints, by field, of those of these items that the file holds."""
        wanted = {key_of(item_id): item_id for item_id in item_ids}
        found: dict[str, dict[str, int]] = {}
        for keys, fingerprints in self._decoded() if wanted else ():
            places = [at for at, key in enumerate(keys.tolist()) if key in wanted]
            rows = [found.setdefault(wanted[key], {}) for key in keys[places].tolist()]
            for name, packed in fingerprints.items() if places else ():
                column = np.frombuffer(zstd.decompress(packed), _FINGERPRINT)[places]
                for row, fingerprint in zip(rows, column.tolist(), strict=True):
                    if fingerprint:
                        row[name] = fingerprint
        return found
