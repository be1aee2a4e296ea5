"""The words, colours and prices of the synthetic catalog. Every brand is invented."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Each category's noun in a title, its usual price and its cuts.
GARMENTS = {
    "dress": ("dress", 70, ("wrap", "midi", "shift", "maxi")),
    "top": ("top", 30, ("cropped", "boxy", "fitted", "boat-neck")),
    "jacket": ("jacket", 95, ("utility", "cropped", "tailored", "quilted")),
    "coat": ("coat", 150, ("belted", "longline", "wrap", "oversized")),
    "skirt": ("skirt", 45, ("pleated", "A-line", "midi", "tiered")),
    "trousers": ("trousers", 55, ("wide-leg", "tapered", "high-waisted", "straight")),
    "jumpsuit": ("jumpsuit", 80, ("belted", "wide-leg", "utility", "tailored")),
    "knitwear": ("sweater", 60, ("ribbed", "roll-neck", "cable-knit", "relaxed")),
}
PATTERNS = {"plain": "", "stripes": "striped ", "dots": "dotted ", "checks": "checked ", "floral": "floral "}
COLORS = {
    "Black": "#26262B",
    "Ivory": "#F1ECE0",
    "Grey": "#8B9098",
    "Navy": "#23365E",
    "Cobalt": "#2B59C3",
    "Sky blue": "#8FBFE6",
    "Teal": "#1F7F83",
    "Emerald": "#1E8A5A",
    "Sage": "#9CB497",
    "Olive": "#6B7336",
    "Mustard": "#D9A521",
    "Orange": "#E8772E",
    "Red": "#C8302F",
    "Burgundy": "#772138",
    "Pink": "#E87FA8",
    "Lilac": "#B49BD8",
    "Plum": "#63336F",
}
SHADE_SPREAD = 7  # of each colour channel, out of 255, around the topic's colour

_STARTS = "Alv Bre Cal Dov Elm Fen Gal Hav Isk Jun Kel Lum Mer Nov Orl Pel Quil Ros Sel Tav"
_ENDS = "adine averra ethra iqua olin ondo uvia ynne essio orae"
BRANDS = [start + end for end in _ENDS.split() for start in _STARTS.split()]

type Indices = NDArray[np.int64]


def describe(
    rng: np.random.Generator, product: Indices, category: Indices, pattern: Indices, color: Indices
) -> dict[str, pl.Series]:
    """What a shop would say of each item. A product's variants share all but their exact shade."""
    products = int(product.max()) + 1
    nouns, usual_prices, cuts = zip(*GARMENTS.values(), strict=True)
    names = [f"{cut} {noun}" for noun, its_cuts in zip(nouns, cuts, strict=True) for cut in its_cuts]
    name = category * len(cuts[0]) + rng.integers(len(cuts[0]), size=products)[product]
    popularity = 1 / np.arange(2, len(BRANDS) + 2)
    brand = rng.choice(len(BRANDS), products, p=popularity / popularity.sum())[product]
    price = np.array(usual_prices)[category] * rng.lognormal(0, 0.4, products)[product]
    adjective = pl.Series(list(PATTERNS.values())).gather(pattern)
    return {
        "title": pl.Series(list(COLORS)).gather(color) + " " + adjective + pl.Series(names).gather(name),
        "category": pl.Series(list(GARMENTS)).gather(category),
        "pattern": pl.Series(list(PATTERNS)).gather(pattern),
        "color": _shades(rng, color),
        "brand": pl.Series(BRANDS).gather(brand),
        "price": pl.Series((np.ceil(price) * 100 - 1) / 100),
    }


def _shades(rng: np.random.Generator, color: Indices) -> pl.Series:
    palette = np.array([list(bytes.fromhex(code[1:])) for code in COLORS.values()])
    channels = (palette[color] + rng.normal(0, SHADE_SPREAD, (len(color), 3))).clip(0, 255).astype(np.uint8)
    red, green, blue = (pl.Series([f"{level:02X}" for level in range(256)]).gather(c) for c in channels.T)
    return "#" + red + green + blue
