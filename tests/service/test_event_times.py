from datetime import UTC, datetime, timedelta

from tests.running import Service


def test_an_event_far_ahead_of_the_clock_refuses_its_batch(data):
    def send(*moments, headers=None):
        events = [
            {
                "event_id": str(moment),
                "type": "click",
                "user_id": "u",
                "item_id": "1",
                "ts": moment.isoformat(),
            }
            for moment in moments
        ]
        return service.http.post("/events", json={"events": events}, headers=headers)

    skewed, far = datetime.now(UTC) + timedelta(hours=23), datetime(9999, 1, 1, tzinfo=UTC)
    with Service(data, "--simulation") as service:
        for late in (skewed + timedelta(hours=2), far):
            refused = send(skewed, late)
            assert refused.status_code == 422 and str(late) in refused.text
        assert send(skewed).json()["accepted"] == 1
        assert send(far, headers={"X-Evenrank-Simulated-Time": str(far.timestamp())}).json()["accepted"] == 1
