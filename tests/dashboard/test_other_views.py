import csv

import pytest
from playwright.sync_api import expect

from tests.dashboard.shops import ADMIN_KEY, READ_KEY, enter_key, get
from tests.running import Service, run

VIEWS = ("Compare", "Monitor", "Label", "Supply gaps")


def label_of(service, item_id):
    return get(service, f"/items/{item_id}")["skin_tone_label"]


def test_monitor_follows_traffic(demo, visit):
    page = visit(demo, "#/monitor")
    expect(page.get_by_role("region", name="In use")).to_contain_text(get(demo, "/readyz")["snapshot"])
    lists = [demo.related(f"{item:05}", policy="discovery", diversity=0.2)["items"] for item in range(40)]
    on_screen, in_all = (
        sum(len({item["skin_tone"] for item in items[:k]} - {None}) == 4 for items in lists) / 40
        for k in (8, 20)
    )
    shares = page.get_by_role("region", name="Tone shares")
    expect(shares).to_contain_text(f"First screen {on_screen:.1%} · Div@k {in_all:.1%} · 40 lists")
    stats = get(demo, "/stats")["policies"]["discovery"]
    weighted, plain = stats["weighted_tone_shares"]["darkest"], stats["tone_shares"]["darkest"]
    expect(shares).to_contain_text(f"Darkest {weighted:.0%} ({plain:.0%})")
    gini = get(demo, "/stats")["concentration"]["impressions"]["gini"]
    expect(page.get_by_role("region", name="Lorenz curve")).to_contain_text(f"Impressions, Gini {gini:.2f}")
    for chart in ("Live first-screen coverage", "Live Div@k"):
        expect(page.get_by_role("region", name=chart).locator("circle.third")).to_be_visible()
    expect(page.get_by_role("region", name="Latency")).to_contain_text("/related-items")


def test_an_experiment_shows_its_report_and_can_be_stopped(keyed, report, visit):
    page = visit(keyed, "#/monitor")
    enter_key(page, "read", READ_KEY)
    experiments = page.get_by_role("region", name="Experiments")
    expect(experiments).to_contain_text("control (utility) 25%, treatment (inclusive) 75%")
    expect(experiments).to_contain_text(report["verdict"][0])
    assert keyed.related("00042", user_id="u1")["variant"]
    experiments.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Stop the experiment").click()
    enter_key(page, "admin", ADMIN_KEY)
    expect(experiments).to_contain_text("Stopped")
    assert keyed.related("00042", user_id="u1")["variant"] is None

    page.get_by_role("link", name="Open the report").click()
    inside = page.frame_locator("iframe")
    expect(inside.get_by_role("heading", level=1)).to_have_text("Experiment report")
    expect(inside.locator("body")).not_to_have_css("max-width", "none")  # its own styles are allowed
    inside.locator("nav a").last.click()
    expect(inside.locator(":target")).to_be_in_viewport()


def test_labelling_from_the_keyboard(demo, visit):
    queue = [item["id"] for item in get(demo, "/catalog/unlabelled")["items"]]
    page = visit(demo, "#/label")
    stage = page.locator(".stage")
    expect(stage).to_have_attribute("data-id", queue[0])
    page.keyboard.type("4ns12u")  # faster than the service answers
    expect(page.get_by_role("region", name="Just done")).to_contain_text("Lightest")
    expect(page.get_by_role("status")).to_contain_text("3 labelled here")
    page.keyboard.type("s")
    expect(stage).to_have_attribute("data-id", queue[5])
    assert [label_of(demo, item) for item in queue[:5]] == ["darkest", "none", None, "lightest", None]

    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    expected = {queue[0]: "darkest", queue[1]: "none", queue[3]: "lightest"}
    assert {row["id"]: row["skin_tone"] for row in rows} == expected

    for _ in range(5):
        page.keyboard.press("Control+z")
    expect(stage).to_have_attribute("data-id", queue[0])
    assert [label_of(demo, item) for item in queue[:5]] == [None] * 5


def test_skipping_goes_on_past_a_batch(demo, visit):
    queue = [item["id"] for item in get(demo, "/catalog/unlabelled", limit=200)["items"]]
    page = visit(demo, "#/label")
    expect(page.locator(".stage")).to_have_attribute("data-id", queue[0])
    page.evaluate("for (let n = 0; n < 160; n++) dispatchEvent(new KeyboardEvent('keydown', { key: 's' }))")
    expect(page.locator(".stage")).to_have_attribute("data-id", queue[160])


def test_labelling_needs_the_admin_key(keyed, visit):
    unlabelled = {"id": "new", "embedding": [1.0] * get(keyed, "/catalog")["dimensions"]}
    keyed.http.put("/items", json={"items": [unlabelled]}).raise_for_status()
    page = visit(keyed, "#/label", expected_error="403")
    enter_key(page, "read", READ_KEY)
    page.get_by_role("button", name="Second darkest").click()
    enter_key(page, "admin", READ_KEY)
    expect(page.get_by_role("alert")).to_contain_text("refused")
    page.keyboard.press("Escape")
    expect(page.get_by_role("alert")).to_contain_text("needs the admin key")
    assert label_of(keyed, "new") is None
    page.keyboard.press("3")
    enter_key(page, "admin", ADMIN_KEY)
    expect(page.locator(".stage")).to_contain_text("Every item is labelled")
    assert label_of(keyed, "new") == "second_darkest"
    keyed.http.delete("/items/new")


def test_a_gap_leads_to_a_list_that_lacks_the_tone(keyed, visit):
    page = visit(keyed, "#/gaps")
    enter_key(page, "read", READ_KEY)
    page.get_by_label("Group by").select_option("product")
    expect(page.get_by_role("columnheader", name="Product")).to_be_visible()
    row = page.get_by_role("region", name="Items with a gap").locator("tbody tr").first
    tone = row.locator("td .tone").first.inner_text()
    row.get_by_role("link").click()
    expect(page.get_by_role("region", name="Diversified")).to_contain_text(f"{tone} is missing: no such item")


@pytest.mark.parametrize("shop", ["demo", "keyed"])
def test_every_view_fits_a_phone(shop, request, visit):
    page = visit(request.getfixturevalue(shop), width=360)
    if shop == "keyed":
        enter_key(page, "read", READ_KEY)
    for view in VIEWS:
        page.get_by_role("link", name=view, exact=True).press("Enter")
        expect(page).to_have_title(f"{view} · evenrank")
        expect(page.locator("main:not([aria-busy]) h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view


def test_the_api_reference_makes_a_request(demo, visit):
    page = visit(demo, "docs")
    page.get_by_text("Catalog Facts").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(get(demo, "/readyz")["snapshot"])


def test_a_catalog_with_no_tones_explains_itself(tmp_path, visit):
    rows = [f"i{n},b{n % 2},#0000{n:02},{n}.5,1 {n + 1}" for n in range(30)]
    (tmp_path / "c.csv").write_text("\n".join(["id,Brand,color,Unit Price,embedding", *rows]))
    run("build", tmp_path / "c.csv", "--data", tmp_path / "data")
    with Service(tmp_path / "data") as service:
        page = visit(service)
        expect(page.get_by_role("link", name="give some in Label")).to_be_in_viewport()
        expect(page.locator(".tone-bar").first).to_contain_text("Not labelled")
        page.get_by_role("link", name="Supply gaps").click()
        expect(page.locator(".tiles")).to_contain_text("With a gap\N{EN DASH}")
        expect(page.get_by_label("Group by").locator("option")).to_have_text(["Brand"])
