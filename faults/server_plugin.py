"""The node type that servers run. Importing it also puts their clock and commits on the dials."""

import asyncio
import logging
import os
import random
import time

import dagwire
from dagwire_server.store.errors import StoreError
from faults.dials import FILE_VARIABLE, open_dials
from faults.effects import cause_effect

logger = logging.getLogger(__name__)

_dials = open_dials(os.environ[FILE_VARIABLE])
_random = random.Random(os.environ["FAULTS_SEED"])


@dagwire.node("local")
async def local(ctx):
    return await cause_effect(ctx)


def _bend_clock():
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + _dials.clock_offset_ns
    time.time = lambda: time.time_ns() / 1e9


def _bend_commits(store_class):
    true_append = store_class.append

    async def append(store, appends, *, resend):
        if seconds := _dials.commit_seconds:
            logger.warning("a commit is slowed")
            await asyncio.sleep(seconds)
        outcomes = await true_append(store, appends, resend=resend)
        if _random.random() < _dials.lost_answer_share:
            logger.warning("a commit's answer is lost")
            raise StoreError("the commit got no answer")
        return outcomes

    store_class.append = append


if os.environ["FAULTS_STORE"] == "sqlite":
    from dagwire_server.store.sqlite.store import SqliteStore as Store
else:
    from dagwire_server.store.postgres.store import PostgresStore as Store

_bend_clock()
_bend_commits(Store)
