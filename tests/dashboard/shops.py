"""What the dashboard's tests share."""

from playwright.sync_api import expect

from tests.running import EVENRANK, Process, Service

READ_KEY, ADMIN_KEY = "read-secret", "admin-secret"
MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"


class Demo(Service):
    def __init__(self):
        super().__init__(None)
        Process.__init__(self, [EVENRANK, "demo", "--port", self.port])


def get(service, path, **query):
    answer = service.http.get(path, params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def change(service, item_id, **fields):
    answer = service.http.patch("/items", json={"items": [{"id": item_id, **fields}]})
    assert answer.status_code == 200, answer.text


def enter_key(page, kind, key):
    page.get_by_role("dialog", name=f"Enter the {kind} key").get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def cards(page, name):
    return page.get_by_role("region", name=name, exact=True).locator(".card")


def expect_list(page, name, ids):
    """Waits until that list holds exactly these items, in order."""
    expect(cards(page, name)).to_have_count(len(ids))
    page.wait_for_function(
        """([name, ids]) => [...document.querySelectorAll(`[aria-label="${name}"] .card`)]
            .map((card) => card.dataset.id).join("\\n") === ids.join("\\n")""",
        arg=[name, ids],
    )
