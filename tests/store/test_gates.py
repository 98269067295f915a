from dagwire_server.store.limiter import KeyState, LimitGrant, LimitRequest, judge
from tests.store.appends import ticket

SECOND = 1_000_000


def test_a_rate_keeps_its_pace_when_the_clock_is_put_back():
    gates, asks = {b"paced": KeyState()}, [ticket("a", "x", "y", interval=SECOND)]
    for now in (7200 * SECOND, 3600 * SECOND):
        assert judge(asks, gates, now) == [LimitGrant(1, b"paced", SECOND)]
        assert judge(asks, gates, now + SECOND // 2) == [LimitGrant(0, b"paced", SECOND // 2)]


def test_a_quick_start_does_not_let_a_slow_one_follow_at_once():
    gates, hour = {b"r": KeyState()}, 3_600_000_000
    asked = [(hour, 1), (1000, 1_000_000), (hour, 2_000_000), (hour, hour + 1_000_000)]
    verdicts = [
        judge([LimitRequest("run", ["a"], 0, b"", 0, b"r", interval)], gates, now)
        for interval, now in asked
    ]
    assert [verdict.admitted for (verdict,) in verdicts] == [1, 1, 0, 1]
