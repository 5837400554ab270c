"""Listing, deleting and swapping objects under a prefix in S3.

These go to S3's own calls. s3fs keeps whole listings in memory, lists the parent of a folder that is missing,
takes names for patterns when it deletes, and drops the errors of a bulk delete.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from fsspec.asyn import sync

from dpatch.overlapping import batches, in_parallel
from dpatch.store.backend import Version

_KEYS_PER_DELETE = 1000

# Up to this many folders are listed each by itself. More are picked from one listing of the store.
_FEW_FOLDERS = 64


class Bucket:
    def __init__(self, system: Any, url: str) -> None:
        self._system = system
        self._bucket, key, _ = system.split_path(url)
        self._prefix = f"{key}/" if key else ""

    def _call(self, method: str, **arguments: Any) -> dict[str, Any]:
        return self._system.call_s3(method, Bucket=self._bucket, **arguments)

    def _listing(self, start: str, **options: str) -> Iterator[tuple[str, int]]:
        """The names in the store that start so, with their sizes."""
        while True:
            try:
                page = self._call("list_objects_v2", Prefix=self._prefix + start, **options)
            except FileNotFoundError:
                return
            for entry in (*page.get("CommonPrefixes", ()), *page.get("Contents", ())):
                key = entry.get("Key") or entry["Prefix"]
                yield key.removeprefix(self._prefix), entry.get("Size", 0)
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _at_or_below(self, name: str) -> Iterator[tuple[str, int]]:
        return (entry for entry in self._listing(name) if not name or f"{entry[0]}/".startswith(f"{name}/"))

    def names(self, folder: str) -> set[str]:
        start = f"{folder}/" if folder else ""
        # A console makes a folder as an empty object, whose name ends in a slash.
        return {name.removeprefix(start).rstrip("/") for name, _ in self._listing(start, Delimiter="/")} - {
            ""
        }

    def walk(self, name: str) -> Iterator[tuple[str, int]]:
        return ((file, size) for file, size in self._at_or_below(name) if file and not file.endswith("/"))

    def delete(self, names: Collection[str]) -> None:
        if len(names) <= _FEW_FOLDERS:
            deque(in_parallel(lambda name: self._delete_listed(self._at_or_below(name)), names), maxlen=0)
        else:
            doomed = set(names)
            self._delete_listed(
                entry for entry in self._listing("") if not doomed.isdisjoint(_with_parents(entry[0]))
            )

    def _delete_listed(self, entries: Iterable[tuple[str, int]]) -> None:
        for batch in batches(entries, _KEYS_PER_DELETE):
            objects = [{"Key": self._prefix + name} for name, _ in batch]
            reply = self._call("delete_objects", Delete={"Objects": objects, "Quiet": True})
            if errors := reply.get("Errors"):
                raise OSError(f"{errors[0].get('Message')} for {errors[0].get('Key')}")

    def version(self, name: str) -> Version:
        try:
            reply = self._call("get_object", Key=self._prefix + name)
        except FileNotFoundError:
            return Version(None)
        try:
            return Version(sync(self._system.loop, reply["Body"].read), reply["ETag"])
        finally:
            reply["Body"].close()

    def swap(self, name: str, old: Version, data: bytes | None, durable: bool) -> Version | None:
        """Whatever S3 accepts is durable."""
        condition = {"IfNoneMatch": "*"} if old.data is None else {"IfMatch": old.etag}
        try:
            if data is None:
                self._call("delete_object", Key=self._prefix + name, **condition)
                return Version(None)
            return Version(
                data, self._call("put_object", Key=self._prefix + name, Body=data, **condition)["ETag"]
            )
        except Exception as error:
            # A request whose answer got lost is sent again, and then fails on its own first success.
            now = self.version(name)
            if now.data == data:
                return now
            if now == old and not isinstance(error, FileExistsError):
                raise
            return None


def _with_parents(name: str) -> list[str]:
    """A name, and the folders that it lies in."""
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
