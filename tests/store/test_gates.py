from dagwire_server.store.gates import Gate, Verdict, judge
from tests.store.appends import ticket

SECOND = 1_000_000


def test_a_rate_keeps_its_pace_when_the_clock_is_put_back():
    gates, asks = {b"paced": Gate()}, [ticket("a", "x", "y", interval=SECOND)]
    for now in (7200 * SECOND, 3600 * SECOND):
        assert judge(asks, gates, now) == [Verdict(1, b"paced", SECOND)]
        assert judge(asks, gates, now + SECOND // 2) == [Verdict(0, b"paced", SECOND // 2)]
