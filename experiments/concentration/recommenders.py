"""The market's collaborative filters. Each finds a shopper's neighbours, then picks among their purchases."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evenrank.ranking.utility import underexposure

Floats = NDArray[np.float64]
RECOMMENDERS = ("none", "r1", "r2", "tfidf", "discovery")
NONE, R1, R2, TFIDF, DISCOVERY = range(len(RECOMMENDERS))
AMPLIFICATION = 3  # discovery weighs a neighbour by this power of their cosine


class History(NamedTuple):
    """The firm's sales, with the dot products of shoppers' purchase vectors kept up to date."""

    sales: Floats  # shoppers × products
    totals: Floats
    weights: Floats  # each product's squared weight in the dot products
    dots: Floats
    inverse_norms: Floats


@njit(cache=True, nogil=True)
def start_history(sales: Floats, recommender: int) -> History:
    shoppers, products = sales.shape
    dots = np.zeros((shoppers, shoppers))
    history = History(sales.copy(), sales.sum(axis=0), np.zeros(products), dots, np.zeros(shoppers))
    for product in range(products):
        _reweigh(history, product, recommender)
    return history


@njit(cache=True, nogil=True)
def record(history: History, shopper: int, product: int, recommender: int) -> None:
    sales, dots, weight = history.sales, history.dots, history.weights[product]
    for other in range(len(sales)):
        dots[shopper, other] += weight * sales[other, product]
        dots[other, shopper] += weight * sales[other, product]
    dots[shopper, shopper] += weight
    history.inverse_norms[shopper] = 1 / np.sqrt(max(dots[shopper, shopper], 1e-12))
    sales[shopper, product] += 1
    history.totals[product] += 1
    if recommender == TFIDF and sales[shopper, product] == 1:
        _reweigh(history, product, recommender)


@njit(cache=True, nogil=True)
def _reweigh(history: History, product: int, recommender: int) -> None:
    """Tf-idf weighs a product by log(shoppers / its buyers); the others weigh all alike."""
    column = history.sales[:, product]
    buyers = np.flatnonzero(column)
    weight = np.log(len(column) / max(len(buyers), 1)) ** 2 if recommender == TFIDF else 1.0
    for one in buyers:
        for other in buyers:
            history.dots[one, other] += (weight - history.weights[product]) * column[one] * column[other]
        history.inverse_norms[one] = 1 / np.sqrt(max(history.dots[one, one], 1e-12))
    history.weights[product] = weight


@njit(cache=True, nogil=True)
def recommend(history: History, shopper: int, recommender: int, neighbours: int, eta: float) -> int:
    """A product, or -1 if there is no recommender, or the neighbours have bought nothing that counts."""
    if recommender == NONE:
        return -1
    nearest, similarity = _nearest(history, shopper, neighbours)
    # Discovery counts the shopper as their own nearest neighbour, so that what it lifts stays near their taste.
    votes = history.sales[shopper] * (recommender == DISCOVERY)
    for rank, other in enumerate(nearest):
        say = similarity[rank] ** AMPLIFICATION if recommender == DISCOVERY else 1.0
        for product in range(len(votes)):
            votes[product] += say * history.sales[other, product]
    candidates = np.flatnonzero(votes > 1e-9)
    if not len(candidates):
        return -1
    scores = votes[candidates]  # equation 6
    if recommender == R2:
        scores /= history.totals[candidates]  # equation 7
    elif recommender == DISCOVERY:
        lift = np.empty(len(candidates))
        underexposure(history.totals[candidates], history.totals.mean(), scores > 0, lift)
        scores = np.log(scores) + eta * lift
    return int(candidates[scores.argmax()])


@njit(cache=True, nogil=True)
def _nearest(history: History, shopper: int, count: int) -> tuple[NDArray[np.int64], Floats]:
    """The other shoppers with the highest cosine, by insertion into a short sorted list."""
    nearest, similarity = np.zeros(count, np.int64), np.full(count, -np.inf)
    for other in range(len(history.dots)):
        cosine = history.dots[shopper, other] * history.inverse_norms[other] * history.inverse_norms[shopper]
        if other != shopper and cosine > similarity[-1]:
            place = count - 1
            while place and cosine > similarity[place - 1]:
                nearest[place], similarity[place] = nearest[place - 1], similarity[place - 1]
                place -= 1
            nearest[place], similarity[place] = other, cosine
    return nearest, similarity
