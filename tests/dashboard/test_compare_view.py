import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.dashboard.shops import MARKUP, READ_KEY, cards, change, enter_key, expect_list, get


def listed(service, item_id, **options):
    return service.ids(item_id, preview=True, **options)


def pasted_curl(page):
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.get_by_role("dialog")).to_contain_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    env = os.environ | {"EVENRANK_READ_KEY": READ_KEY, "no_proxy": "*"}
    done = subprocess.run(["sh", "-c", command], capture_output=True, check=True, env=env)
    return command, [item["id"] for item in json.loads(done.stdout)["items"]]


def test_the_demo_opens_on_the_point_and_browsing_is_not_counted(demo, visit):
    before = get(demo, "/stats")
    page = visit(demo)
    expect(page.get_by_role("region", name="Diversified")).to_contain_text("4 of 4 tones in the first 8")
    expect(page.get_by_role("region", name="By utility")).to_contain_text("is missing")
    expect(page.locator(".card svg.outfit")).to_have_count(40)
    for tone in ("Lightest", "Second lightest", "Second darkest", "Darkest"):
        expect(cards(page, "Diversified").get_by_text(tone, exact=True).first).to_be_visible()
    after = get(demo, "/stats")
    assert (after["policies"], after["concentration"]) == (before["policies"], before["concentration"])


def test_the_controls_give_the_services_own_lists(demo, visit):
    page = visit(demo, "#/compare?item=00042")
    utility = listed(demo, "00042", policy="utility")
    expect_list(page, "By utility", utility)
    expect_list(page, "Diversified", listed(demo, "00042"))
    page.get_by_label("Diversity", exact=True).press("Home")
    expect_list(page, "Diversified", utility)
    page.keyboard.press("End")
    expect_list(page, "Diversified", listed(demo, "00042", diversity=1))

    page.get_by_role("checkbox", name="Darkest", exact=True).press("Space")
    for attribute, condition, value in (("Price", "is at most", "60"), ("Brand", "repeats at most", "1")):
        page.get_by_label("Attribute").select_option(label=attribute)
        page.get_by_label("Condition").select_option(label=condition)
        page.get_by_label("Value").fill(value)
        page.keyboard.press("Enter")
    options = {"diversity": 1, "skin_tones": ["darkest"], "max_per": {"brand": 1}}
    narrowed = listed(demo, "00042", filters={"price": {"lte": 60}}, **options)
    expect_list(page, "Diversified", narrowed)
    page.reload()
    expect_list(page, "Diversified", narrowed)
    page.get_by_role("button", name="Remove: Price").click()
    expect_list(page, "Diversified", wider := listed(demo, "00042", **options))

    cards(page, "Diversified").first.get_by_role("link").press("Enter")
    expect_list(page, "Diversified", listed(demo, wider[0], **options))
    page.go_back()
    expect_list(page, "Diversified", wider)


def test_an_item_says_why_it_was_lifted(demo, visit):
    page = visit(demo, "#/compare?item=00042")
    entries = demo.related("00042", explain=True, preview=True)["items"]
    position, entry = next(
        (at, one) for at, one in enumerate(entries, 1) if one["explain"]["utility_rank"] > 20
    )
    cards(page, "Diversified").nth(position - 1).get_by_role("button").press("Enter")
    why = page.get_by_role("dialog", name=f"Why it is at position {position}")
    expect(why).to_contain_text(f"moved up from {entry['explain']['utility_rank']} ")
    expect(why).to_contain_text(f"{entry['explain']['similarity']:.3f}")
    page.keyboard.press("Escape")
    expect(why).to_be_hidden()


def test_foundations_by_keyboard_with_a_key(keyed, visit):
    page = visit(keyed, expected_error="401")
    enter_key(page, "read", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("refused")
    enter_key(page, "read", READ_KEY)
    expect(page.locator(".card .swatch")).to_have_count(40)

    second = get(keyed, "/catalog/items", q="fenty deep")["items"][1]
    page.keyboard.type("/fenty deep")
    expect(page.get_by_role("listbox").get_by_role("option").nth(1)).to_contain_text(second["id"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(second["title"])
    channels = tuple(bytes.fromhex(second["attributes"]["color"][1:]))
    expect(page.locator(".focal .swatch")).to_have_css("background-color", f"rgb{channels}")
    expect_list(page, "Diversified", shown := listed(keyed, second["id"]))

    command, ids = pasted_curl(page)
    assert ids == shown and READ_KEY not in command
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Forget keys").click()
    expect(page.get_by_role("dialog", name="Enter the read key")).to_be_visible()


def test_text_stays_text(odd, visit):
    page = visit(odd, "#/compare?item=0042")
    expect(page.get_by_role("heading", level=1)).to_have_text("0042")
    expect(page.locator(".card img")).to_have_count(2)  # the photo, once in each list
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 320)
    cards(page, "Diversified").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    cards(page, "Diversified").get_by_role("link", name="Named ÉTÉ").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Named")
    assert pasted_curl(page)[1] == listed(odd, "it's $(x)")
    page.keyboard.press("Escape")
    for view in ("Label", "Supply gaps"):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(view)
        expect(page.locator("main")).to_contain_text(MARKUP)


def test_an_image_url_is_shown_and_a_broken_one_gives_way_to_the_color(odd, visit):
    change(odd, "0042", attributes={"image_url": f"{odd.url}/static/icon.svg"})
    page = visit(odd, "#/compare?item=0042", expected_error="404")
    expect(page.locator(".focal img")).to_have_attribute("src", f"{odd.url}/static/icon.svg")
    change(odd, "0042", attributes={"image_url": f"{odd.url}/static/gone.png"})
    page.reload()
    expect(page.locator(".focal .swatch")).to_have_css("background-color", "rgb(0, 128, 128)")
    change(odd, "0042", attributes={"image_url": None})


def test_a_list_with_no_tones_points_to_label(odd, visit):
    page = visit(odd, "#/compare?item=0042&rule=in_stock is true")
    expect_list(page, "Diversified", ["42"])
    expect(page.get_by_role("link", name="give some in Label").first).to_be_visible()


@pytest.mark.parametrize(
    ("query", "message"),
    [("item=gone", "No item has the id 'gone'"), ("item=42&rule=size is 9", "no attribute 'size'")],
)
def test_a_bad_link_names_its_fault(odd, visit, query, message):
    page = visit(odd, f"#/compare?{query}&k=x&diversity=7", expected_error="status of 4")
    expect(page.get_by_role("alert")).to_contain_text(message)
