"""Which of a table's columns hold the id, the vector and the tone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from evenrank.catalog.items import MAX_ATTRIBUTES
from evenrank.catalog.reading.formats import header_key
from evenrank.catalog.reading.options import ReadOptions
from evenrank.catalog.tones import plain_name
from evenrank.errors import InputError

ALWAYS_TEXT = ("title", "image_url", "color")
SHOWN_NAMES = (*ALWAYS_TEXT, "created_at")  # attributes that the product itself reads


@dataclass(frozen=True)
class Role:
    names: tuple[str, ...]  # its own name, which wins, and then the usual ones
    flag: str

    def find(self, headers: Sequence[str], chosen: str | None = None) -> str | None:
        if chosen is not None:
            return named_column(headers, chosen, self.flag)
        fits = matching(headers, self.names[:1]) or matching(headers, self.names)
        if len(fits) > 1:
            raise InputError(f"the {self.names[0]} could be any of {listed(fits)}; pick one with {self.flag}")
        return fits[0] if fits else None


ID = Role(("id", "item_id", "product_id", "sku", "sku_id", "article_id", "asin", "uuid"), "--id-column")
TONE = Role(
    ("skin_tone", "tone", "skin_tone_range", "skin_tone_bucket", "monk_skin_tone", "monk", "fitzpatrick"),
    "--tone-column",
)
EMBEDDING = Role(
    (
        *("embedding", "embeddings", "emb", "vector", "vectors", "vec", "product_vector", "item_vector"),
        *("product_embedding", "item_embedding", "image_embedding", "text_embedding"),
    ),
    "--embedding-column",
)
KNOWN_HEADERS = (*ID.names, *TONE.names, *EMBEDDING.names, *SHOWN_NAMES)
NUMBERED_STEMS = {"", "e", "v", "x", "f", "d", "dim", "embed", "feat", "feature"}
MOST_LISTED = 20


@dataclass(frozen=True)
class Columns:
    id: str
    embedding: list[str]  # one column of lists, several of numbers, or none beside a .npy file
    tone: str | None
    attributes: dict[str, str]  # each header, and the attribute's name


def choose_columns(headers: Sequence[str], options: ReadOptions) -> Columns:
    id_column = ID.find(headers, options.id_column)
    if id_column is None:
        raise InputError(f"no id column among {listed(headers)}; name it with {ID.flag}")
    tone = None if options.tone_column == "none" else TONE.find(headers, options.tone_column)
    if tone is None and (options.tone_scale or options.tone_groups):
        raise InputError(
            f"--tone-scale and --tone-groups need a skin_tone column, and there is none among "
            f"{listed(headers)}; name it with {TONE.flag}"
        )
    if options.vectors and options.embedding_column:
        raise InputError(f"--vectors and {EMBEDDING.flag} both name the vectors; give one of them")
    vectors = vector_columns(headers)
    embedding = [] if options.vectors else _choose_embedding(headers, vectors, options.embedding_column)
    # Vectors that were passed over would be huge attributes that no filter can use.
    taken = {id_column, tone, *embedding}.union(*vectors.values())
    return Columns(id_column, embedding, tone, _attribute_names([h for h in headers if h not in taken]))


def named_column(headers: Sequence[str], name: str, flag: str) -> str:
    fits = [name] if name in headers else matching(headers, [name])
    if len(fits) != 1:
        raise InputError(f"{flag} {name!r} names no single column; choose from {listed(fits or headers)}")
    return fits[0]


def vector_columns(headers: Sequence[str]) -> dict[str, list[str]]:
    """Everything with a vector's name: single columns, and numbered ones under their stem."""
    usual = {header_key(name) for name in EMBEDDING.names}
    numbered = {
        stem: run
        for stem, run in _numbered(headers).items()
        if header_key(stem) in usual or (header_key(stem) in NUMBERED_STEMS and len(run) >= 8)
    }
    return numbered | {header: [header] for header in matching(headers, EMBEDDING.names)}


def listed(headers: Sequence[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:MOST_LISTED])
    return shown + (f" and {len(headers) - MOST_LISTED} more" if len(headers) > MOST_LISTED else "")


def _choose_embedding(headers: Sequence[str], vectors: dict[str, list[str]], chosen: str | None) -> list[str]:
    options = _numbered(headers) | {header: [header] for header in headers}
    if chosen is not None:
        stem = chosen if chosen in options else chosen.rstrip("*")
        return _without_gaps(options[named_column(list(options), stem, EMBEDDING.flag)])
    found = EMBEDDING.find(list(vectors))
    if found is None and len(vectors) == 1:
        found = next(iter(vectors))
    if found is None:
        raise InputError(
            f"no embedding column among {listed(headers)}; name it, or the stem of numbered columns, with "
            f"{EMBEDDING.flag}, give a .npy file with --vectors, or make vectors with `evenrank embed`"
        )
    return _without_gaps(vectors[found])


def _numbered(headers: Sequence[str]) -> dict[str, list[str]]:
    runs = defaultdict(list)
    for header in headers:
        if match := re.fullmatch(r"(.*?)[\s_.-]*[0-9]+", header):
            runs[match[1].casefold()].append(header)
    return {stem: sorted(run, key=_number) for stem, run in runs.items() if len(run) > 1}


def _number(header: str) -> int:
    return int(re.findall(r"[0-9]+", header)[-1])


def _without_gaps(run: list[str]) -> list[str]:
    for before, after in pairwise(run):
        if _number(after) != _number(before) + 1:
            raise InputError(f"the vector's columns go from {before!r} to {after!r}; number them in sequence")
    return run


def matching(headers: Sequence[str], names: Sequence[str]) -> list[str]:
    keys = {header_key(name) for name in names}
    return [header for header in headers if header_key(header) in keys]


def _attribute_names(headers: list[str]) -> dict[str, str]:
    if len(headers) > MAX_ATTRIBUTES:
        raise InputError(
            f"{len(headers)} attribute columns are over the limit of {MAX_ATTRIBUTES}; drop some"
        )
    shown = {header_key(name): name for name in SHOWN_NAMES}
    names: dict[str, str] = {}
    for header in headers:
        bare = header.removeprefix("attributes.")  # items in the shape that PUT /items takes
        name = shown.get(header_key(bare), bare)
        names[header] = header if name in headers or name in names.values() else name
    refuse_lookalikes(names, "in a filter")
    return names


def refuse_lookalikes(names: dict[str, str], where: str) -> None:
    first_headers: dict[str, str] = {}
    for header, name in names.items():
        if (first := first_headers.setdefault(plain_name(name), header)) != header:
            raise InputError(
                f"the columns {first!r} and {header!r} would both be {plain_name(name)!r} {where}; "
                "rename or remove one"
            )
