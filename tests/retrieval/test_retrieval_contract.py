"""What every retrieval back end must do, seen through the engine.

A back end joins by subclassing RetrievalContract with a `settings` fixture that names an empty store.
"""

import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from evenrank.catalog import changes
from evenrank.catalog.changes import Change
from evenrank.catalog.items import unit_vectors
from evenrank.catalog.reading import CatalogFile, ReadOptions
from evenrank.catalog.tones import FOUR_RANGES
from evenrank.engine.explain import missing_tones
from evenrank.engine.load_engine import opened
from evenrank.engine.queries import Query
from evenrank.engine.settings import Settings
from evenrank.errors import InputError, UnknownItem
from evenrank.jobs.build import build
from evenrank.storage import journals
from evenrank.storage.contract import ITEMS, read_all
from tests.catalogs import Oracle, clustered, values_of


class Shop(Oracle):
    def __init__(self, frame, engine, store):
        super().__init__(frame)
        self.engine, self.store = engine, store

    def slate(self, focal, **options):
        return self.engine.related(
            Query(**{"item_id" if isinstance(focal, str) else "embedding": focal}, **options), 0.0
        )

    def ids(self, focal, **options):
        return self.slate(focal, **options).ids

    def change(self, *made):
        journals.write_changes(self.store, made)
        catalog = self.engine.catalog
        catalog.apply(list(journals.as_changes(read_all(self.store, ITEMS, catalog.applied))))

    def put(self, *items):
        vectors = unit_vectors(np.array([item["embedding"] for item in items]))[0]
        made = []
        for item, vector in zip(items, vectors, strict=True):
            self.items.pop(item["id"], None)
            self.items[item["id"]] = item
            attributes = {
                k: v for k, v in item.items() if k not in ("id", "embedding", "skin_tone") and v is not None
            }
            made.append(changes.put(item["id"], vector, item.get("skin_tone"), attributes))
        self.change(*made)

    def delete(self, *item_ids):
        self.change(*(Change(self.items.pop(item_id)["id"], changes.WHOLE, None) for item_id in item_ids))


FILTERS = [
    ({"brand": "b1"}, lambda item: item["brand"] == "b1"),
    ({"brand": ["b7", "b9"], "size": 2}, lambda item: item["brand"] in ("b7", "b9") and item["size"] == 2),
    ({"brand": {"not": ["b1", "b2"]}}, lambda item: item["brand"] not in ("b1", "b2")),
    ({"price": {"gte": 10, "lt": 12.5}}, lambda item: 10 <= item["price"] < 12.5),
    ({"size": {"gt": 0, "not": 2}}, lambda item: item["size"] == 1),
    ({"Topic": "t3"}, lambda item: item["topic"] == "t3"),
    ({"tags": ["x", "y"]}, lambda item: bool({"x", "y"} & set(item["tags"]))),
    ({"tags": {"not": "z"}}, lambda item: "z" not in item["tags"]),
    ({"brand": []}, lambda item: False),
    ({"brand": '" or 1 or .brand == "'}, lambda item: False),
]


class RetrievalContract:
    agreement = 1.0  # the share of an exact search's items that this back end must find in 1,500 items

    @pytest.fixture
    def shop_of(self, settings, tmp_path):
        with ExitStack() as stack:

            def make(frame):
                frame.write_parquet(tmp_path / "catalog.parquet")
                build(
                    CatalogFile(tmp_path / "catalog.parquet", ReadOptions()),
                    tmp_path / "data",
                    settings,
                    force=True,
                )
                return Shop(frame, *stack.enter_context(opened(tmp_path / "data", settings)))

            yield make

    @pytest.fixture
    def shop(self, shop_of):
        return shop_of(clustered(1500))

    def agree(self, found, exact):
        assert len(found) == len(exact)
        assert (
            found == exact
            if self.agreement == 1
            else len(set(found) & set(exact)) >= self.agreement * len(exact)
        )

    def test_utility_is_the_exact_nearest_neighbours(self, shop):
        for focal, k in (("i0", 1), ("i1", 20), ("i2", 100), ("i3", 500), ([1.0] * 16, 20)):
            self.agree(shop.ids(focal, k=k, policy="utility"), shop.nearest(focal, k))
            assert shop.ids(focal, k=k, diversity=0.0) == shop.ids(focal, k=k, policy="utility")

    def test_relevance_is_on_the_documented_scale(self, shop):
        vectors = unit_vectors(np.array([item["embedding"] for item in shop.items.values()]))[0]
        cosines, mu = shop.cosines("i5"), float(np.square(vectors.mean(axis=0)).sum())
        typical = np.mean([cosines[one] for one in shop.nearest("i5")])
        slate = shop.slate("i5", filters={"price": {"lt": 5}})
        assert slate.utility[slate.picks] == pytest.approx(
            [(cosines[one] - mu) / (typical - mu) for one in slate.ids], abs=5e-3
        )

    def test_filters_give_the_nearest_that_pass(self, shop):
        for at, (filters, allowed) in enumerate(FILTERS):
            self.agree(
                shop.ids(f"i{at}", filters=filters, policy="utility"), shop.nearest(f"i{at}", 20, allowed)
            )
            diversified = shop.ids(f"i{at}", filters=filters)
            assert len(diversified) == len(shop.nearest(f"i{at}", 20, allowed))
            assert all(allowed(shop.items[one]) for one in diversified)

    def test_an_unknown_attribute_or_item_is_named(self, shop):
        for options in (
            {"filters": {"colour": "red"}},
            {"max_per": {"colour": 1}},
            {"exclude_same": ["colour"]},
        ):
            with pytest.raises(InputError, match="colour"):
                shop.ids("i0", **options)
        with pytest.raises(UnknownItem, match="nothing"):
            shop.ids("nothing")

    def test_exclusions_and_chosen_tones(self, shop):
        near, topic = shop.nearest("i0", 300), shop.items["i0"]["topic"]
        for options, allowed in (
            ({"exclude": near}, lambda item: item["id"] not in near),
            ({"exclude_same": ["topic"]}, lambda item: item["topic"] != topic),
            ({"skin_tones": ["Darkest"]}, lambda item: item["skin_tone"] == "darkest"),
        ):
            self.agree(shop.ids("i0", policy="utility", **options), shop.nearest("i0", 20, allowed))

    def test_caps_hold_and_lists_stay_full(self, shop):
        for at, caps in enumerate(
            [
                {"brand": 1},
                {"brand": 2},
                {"topic": 1},
                {"topic": 3},
                {"size": 4},
                {"size": 9, "topic": 3},
                {"tags": 2},
                {"tags": 1, "brand": 2},
            ]
        ):
            exact = shop.nearest(f"i{at}", caps=caps)
            self.agree(shop.ids(f"i{at}", max_per=caps, policy="utility"), exact)
            diversified = shop.ids(f"i{at}", max_per=caps)
            assert len(diversified) == len(exact)
            for name, limit in caps.items():
                used = Counter(value for one in diversified for value in values_of(shop.items[one], name))
                assert max(used.values()) <= limit

    def test_one_item_with_a_list_counts_against_each_of_its_values(self, shop):
        twin = {"id": "twin", "embedding": shop.items["i0"]["embedding"], "brand": ["b1", "b2", "b1"]}
        for change in (lambda: shop.put(twin), lambda: shop.delete("twin")):
            change()
            self.agree(
                shop.ids("i0", max_per={"brand": 1}, policy="utility"), shop.nearest("i0", caps={"brand": 1})
            )

    @pytest.mark.parametrize("labelled", [True, False])
    def test_a_boost_reaches_the_hundred_nearest_eligible_items(self, shop_of, labelled):
        frame = clustered(1500).with_columns(promo=0)
        shop = shop_of(frame if labelled else frame.drop("skin_tone"))
        settings = shop.engine.settings
        boosted = settings.utility.model_copy(update={"boosts": {"promo": 100.0}})
        shop.engine = shop.engine.with_settings(settings.model_copy(update={"utility": boosted}))
        hidden = shop.nearest("i5", 150)[::2]
        for focal, options, allowed in (
            ("i0", {}, lambda item: True),
            ("i1", {"k": 1, "policy": "utility"}, lambda item: True),
            ("i2", {"filters": {"price": {"lt": 50}}}, lambda item: item["price"] < 50),
            (
                "i3",
                {"filters": {"price": {"lt": 10}}, "max_per": {"size": 5}},
                lambda item: item["price"] < 10,
            ),
            ("i4", {"max_per": {"brand": 1}, "policy": "discovery"}, lambda item: True),
            ("i5", {"exclude": hidden}, lambda item: item["id"] not in hidden),
            ([1.0] * 16, {}, lambda item: True),
        ):
            nearest, found = shop.nearest(focal, 100, allowed), shop.slate(focal, **options).candidates
            assert set(nearest) <= set(found.table.ids.texts(found.rows))
            shop.change(changes.set_attribute(nearest[79], "promo", 1))
            assert shop.ids(focal, **options)[0] == nearest[79], options
            shop.change(changes.set_attribute(nearest[79], "promo", 0))

    def test_a_shallow_search_gives_the_list_of_a_deep_one_where_relevance_alone_decides(self, shop):
        find = shop.engine.find_candidates
        for at, options in enumerate([{}, {"k": 5}, {"diversity": 1.0}, {"max_per": {"brand": 2}}] * 10):
            shop.engine.find_candidates = find
            shallow = shop.ids(f"i{at}", **options)
            shop.engine.find_candidates = lambda search: find(replace(search, pool=300))
            self.agree(shallow, shop.ids(f"i{at}", **options))

    def test_several_seeds_are_searched_as_one_and_left_out(self, shop):
        seeds = ["i0", shop.nearest("i0")[0]]
        found = shop.engine.find_candidates(replace(shop.slate("i0").search, seeds=seeds))
        mean = unit_vectors(np.array([shop.items[one]["embedding"] for one in seeds]))[0].sum(axis=0)
        exact = shop.nearest(mean.tolist(), 20, lambda item: item["id"] not in seeds)
        self.agree(found.table.ids.texts(found.rows[:20]), exact)

    def test_a_filter_reaches_far_items_that_were_added(self, shop_of):
        shop = shop_of(clustered(3).drop("skin_tone"))
        shop.put(*({**item, "skin_tone": None} for item in clustered(150).to_dicts()[3:]))
        filters, allowed = {"price": {"lt": 25}}, lambda item: item["price"] < 25
        self.agree(shop.ids("i100", filters=filters), shop.nearest("i100", 20, allowed))

    def test_every_tone_with_a_relevant_item_appears(self, shop):
        for at in range(40):
            options = [{}, {"max_per": {"brand": 1}}, {"filters": {"price": {"lt": 20}}}, {"k": 5}][at % 4]
            slate = shop.slate(f"i{at}", **options)
            relevant = {
                tone
                for tone in FOUR_RANGES
                if shop.slate(f"i{at}", skin_tones=[tone], **options).utility.max() >= 0.25
            }
            tones = [shop.items[one]["skin_tone"] for one in slate.ids]
            in_time = list(filter(None, tones))[: max(len(relevant), len(list(filter(None, tones[:8]))))]
            assert len(relevant & set(in_time)) == min(len(relevant), len(in_time))
            assert set(missing_tones(slate)) == set(FOUR_RANGES) - set(tones)

    def test_pages_neither_repeat_nor_skip(self, shop):
        def all_pages(**options):
            seen, cursor = [], None
            while True:
                slate = shop.slate("i0", cursor=cursor, **options)
                assert slate.ids
                seen += slate.ids
                if not (cursor := slate.next_cursor()):
                    return seen

        eligible = shop.nearest("i0", 500, lambda item: item["price"] < 4)
        for k in (7, len(eligible), len(eligible) - 1):
            assert sorted(all_pages(k=k, filters={"price": {"lt": 4}})) == sorted(eligible)
        assert sorted(all_pages(filters={"price": {"lt": 4}}, max_per={"size": 2})) == sorted(eligible)
        assert len(set(everything := all_pages(k=120))) == len(everything) == 500

    def test_three_items_give_the_other_two(self, shop_of):
        shop = shop_of(clustered(3))
        assert sorted(shop.ids("i0", k=10)) == ["i1", "i2"]
        assert shop.slate("i0", k=10).next_cursor() is None

    def test_a_lone_item_has_an_empty_list(self, shop_of):
        assert shop_of(clustered(1)).ids("i0") == []

    def test_odd_ids_come_back_exactly(self, shop_of):
        ids = ["0042", "42", "NA", "a/b", "é", " x\n"]
        shop = shop_of(clustered(6).with_columns(id=pl.Series(ids)))
        assert sorted(shop.ids("42")) == sorted(set(ids) - {"42"})
        assert [shop.engine.catalog.item(one).id for one in ids] == ids

    def test_a_vectors_length_changes_nothing(self, shop_of):
        frame = clustered(200)
        expected = [shop_of(frame).ids(focal) for focal in ("i0", "i1")]
        scales = 10.0 ** np.random.default_rng(0).integers(-20, 21, (200, 1))
        scaled = shop_of(frame.with_columns(embedding=frame["embedding"].to_numpy() * scales))
        assert [scaled.ids(focal) for focal in ("i0", "i1")] == expected

    def test_identical_vectors_still_cover_the_tones(self, shop_of):
        shop = shop_of(clustered(120).with_columns(embedding=np.ones((120, 4))))
        assert {shop.items[one]["skin_tone"] for one in shop.ids("i0")} >= set(FOUR_RANGES)

    def test_with_no_tones_lists_follow_utility(self, shop_of):
        shop = shop_of(clustered(200).drop("skin_tone"))
        self.agree(shop.ids("i0", diversity=1.0), shop.nearest("i0"))

    def test_deleting_an_item_leaves_the_others_their_own(self, shop_of):
        shop = shop_of(clustered(3))
        shop.delete("i1")
        assert shop.ids("i2") == ["i0"]
        assert shop.engine.catalog.item("i2").attributes["price"] == shop.items["i2"]["price"]
        assert (shop.engine.catalog.item("i1"), shop.engine.catalog.size) == (None, 2)
        with pytest.raises(UnknownItem):
            shop.ids("i1")

    def test_live_changes_give_the_lists_of_the_changed_catalog(self, shop):
        draw, spare = random.Random(0), clustered(1800).to_dicts()
        for round_ in range(6):
            shop.delete(
                *shop.nearest("i0", 15),
                *draw.sample(sorted(set(shop.items) - {"i0", *shop.nearest("i0", 15)}), 5),
            )
            shop.put(
                *(
                    {
                        **spare.pop(),
                        "embedding": np.add(
                            shop.items["i0"]["embedding"], [draw.gauss(0, 0.6) for _ in range(16)]
                        ).tolist(),
                    }
                    for _ in range(25)
                )
            )
            for one in draw.sample(sorted(shop.items), 10):
                shop.items[one] |= {"price": 11.0, "skin_tone": "darkest"}
                shop.change(changes.set_attribute(one, "price", 11.0), Change(one, changes.TONE, "darkest"))
            filters, allowed = FILTERS[3]
            for focal in ("i0", f"i{1799 - 25 * round_}"):
                self.agree(shop.ids(focal, policy="utility"), shop.nearest(focal))
                self.agree(
                    shop.ids(focal, policy="utility", filters=filters), shop.nearest(focal, 20, allowed)
                )
                self.agree(
                    shop.ids(focal, skin_tones=["darkest"]),
                    shop.nearest(focal, 20, lambda item: item["skin_tone"] == "darkest"),
                )

    def test_a_new_attribute_can_be_filtered_on_and_removed(self, shop):
        shop.change(changes.set_attribute("i700", "on sale", True))
        assert shop.ids("i0", filters={"on_sale": True}) == ["i700"]
        shop.change(
            changes.set_attribute("i700", "on sale", None), changes.set_attribute("i701", "on sale", True)
        )
        assert shop.ids("i0", filters={"on_sale": True}) == ["i701"]


class TestFaiss(RetrievalContract):
    @pytest.fixture
    def settings(self):
        return Settings()

    def test_an_approximate_index(self, shop_of):
        frame = clustered(100_000)
        far = Oracle(frame).nearest((-frame["embedding"][0].to_numpy()).tolist(), 5)
        shop = shop_of(frame.with_columns(rare=pl.col("id").is_in(far)))
        assert sorted(shop.ids("i0", filters={"rare": True})) == sorted(far)

        vectors, tones = unit_vectors(frame["embedding"].to_numpy())[0], frame["skin_tone"].to_numpy()
        for tone in (None, *FOUR_RANGES):
            hits = 0
            for row in range(200):
                cosines = np.where((tones == tone) | (tone is None), vectors @ vectors[row], -2)
                cosines[row] = -2
                exact = {f"i{one}" for one in np.argpartition(-cosines, 20)[:20]}
                hits += len(
                    exact & set(shop.ids(f"i{row}", policy="utility", skin_tones=[tone] if tone else None))
                )
            assert hits / 4000 >= (0.95 if tone else 0.98)

        twins = [
            {"id": f"twin{n}", "embedding": shop.items[f"i{n}"]["embedding"], "skin_tone": "darkest"}
            for n in range(900)
        ]
        shop.put(*twins)
        assert all(
            shop.ids(f"i{n}")[0] == f"twin{n}" and shop.ids(f"twin{n}")[0] == f"i{n}"
            for n in range(0, 900, 3)
        )
