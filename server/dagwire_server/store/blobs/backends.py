"""Finds a blob's bytes. Each blob's row has its location, so a new `--blobs` loses none."""

from collections.abc import AsyncGenerator, Mapping

from dagwire_server.store.blobs.backend import Backend
from dagwire_server.store.blobs.locations import IN_DATABASE, open_backend
from dagwire_server.store.errors import StoreError


class Backends:
    def __init__(self, opened: Mapping[str, Backend], location: str = IN_DATABASE) -> None:
        self.location = location
        """Where new blobs go."""
        self._opened = dict(opened)

    def at(self, location: str) -> Backend:
        if location not in self._opened:
            self._opened[location] = open_backend(location)
        return self._opened[location]

    async def read(
        self, blob_id: str, location: str, start: int, end: int
    ) -> AsyncGenerator[bytes]:
        failures = []
        for each in self._places(location):
            try:
                if start < end:
                    async for chunk in self.at(each).read(blob_id, start, end):
                        start += len(chunk)
                        yield chunk
                return
            except StoreError as error:
                failures.append(error)
        raise failures[-1]

    async def delete(self, blob_id: str, location: str) -> None:
        """Outside the database it deletes only where new blobs go, and so finds moved ones.

        An earlier location is left alone, since this store may be a copy of one that uses it.
        """
        if location == IN_DATABASE:
            await self.at(IN_DATABASE).delete(blob_id)
        elif self.location == IN_DATABASE:
            raise StoreError(f"they are in {location}, and the store was opened without --blobs")
        else:
            await self.at(self.location).delete(blob_id)

    def _places(self, location: str) -> list[str]:
        """The operator may have moved the blobs of a folder or a bucket to where new ones go."""
        if location == self.location or IN_DATABASE in (location, self.location):
            return [location]
        return [self.location, location]
