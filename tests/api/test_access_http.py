from tests.api.http.clients import HTTP, Http, next_message


async def test_revoking_a_token_ends_its_http_streams(start_server):
    own = Http(start_server(*HTTP))
    watcher = await own.with_role("WATCH")
    name = (await watcher.call("GetCaller")).json["token"]["name"]
    async with watcher.session() as session, watcher.watch(session) as stream:
        await next_message(stream)
        await own.call("DeleteToken", name=name)
        assert (await next_message(stream))["error"]["code"] == "unauthenticated"
    assert (await watcher.call("ListRuns")).status == 401
