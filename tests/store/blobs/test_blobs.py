from dagwire_server.store.blobs.backend import one_chunk


async def test_a_blob_reads_back(store):
    data = bytes(range(256)) * 9000
    blob = await store.blobs.write(one_chunk(data))
    assert await store.blobs.size(blob.id) == len(data)
    assert b"".join([chunk async for chunk in store.blobs.read(blob.id, 7)]) == data[7:]
