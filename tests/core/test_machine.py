"""A machine's own footprint."""

import gc
import weakref

from tests.core.driver import Driver, human, value, work


def test_a_run_is_freed_without_the_collector():
    gc.disable()
    try:
        run = Driver.of(work("a"), value("each", for_each=[1, 2]), human())
        run.finish("a")
        run.answer()
        assert run.status() == "completed"
        values = weakref.ref(run.values)
        del run
        assert values() is None
    finally:
        gc.enable()
