from dagwire_server.store.limiter import KeyState, LimitGrant, LimitRequest, acquire
from tests.store.appends import limit_request

SECOND = 1_000_000


def test_a_rate_keeps_its_pace_when_the_clock_is_put_back():
    states, asks = {b"paced": KeyState()}, [limit_request("a", "x", "y", interval=SECOND)]
    for now in (7200 * SECOND, 3600 * SECOND):
        assert acquire(asks, states, now) == [LimitGrant(1, b"paced", SECOND)]
        assert acquire(asks, states, now + SECOND // 2) == [LimitGrant(0, b"paced", SECOND // 2)]


def test_a_quick_start_does_not_let_a_slow_one_follow_at_once():
    states, hour = {b"r": KeyState()}, 3_600_000_000
    asked = [(hour, 1), (1000, 1_000_000), (hour, 2_000_000), (hour, hour + 1_000_000)]
    grants = [
        acquire([LimitRequest("run", ["a"], 0, b"", 0, b"r", interval)], states, now)
        for interval, now in asked
    ]
    assert [grant.admitted for (grant,) in grants] == [1, 1, 0, 1]
