"""Handlers that read and write files, to be run in every place where a handler can be."""

import zipfile

import dagwire


@dagwire.node("async_swapcase")
async def async_swapcase(ctx):
    async with ctx.open(ctx.params["file"]) as file:
        head = await file.read(3)

        async def swapped():
            yield head.swapcase()
            async for chunk in file:
                yield chunk.swapcase()

        return await ctx.save(swapped(), media_type="text/plain")


@dagwire.node("blocking_swapcase")
def blocking_swapcase(ctx):
    with ctx.open(ctx.params["file"]) as file:
        return ctx.save((line.swapcase() for line in file), media_type="text/plain")


@dagwire.node("unzip")
def unzip(ctx):
    with ctx.open(ctx.params["file"]) as file, zipfile.ZipFile(file) as archive:
        return {name: len(archive.read(name)) for name in reversed(archive.namelist())}


@dagwire.node("endless_file")
def endless_file(ctx):
    return ctx.save(iter(lambda: bytes(ctx.params["chunk"]), None))


@dagwire.node("misused_file")
async def misused_file(ctx):
    if "text" in ctx.params:
        return await ctx.save(ctx.params["text"])
    with ctx.open(ctx.params["file"]) as file:
        return file.read()
