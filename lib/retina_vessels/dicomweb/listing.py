"""A cached QIDO-RS listing whose refresh costs what has changed, not what the archive holds.

QIDO-RS has no query for "stored since", and a date filter would miss back-dated instances. But
paging by offset requires a stable order, so an insertion or deletion shifts every later result.
A search for one result shows whether an offset has shifted, and bisection finds where.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator

from retina_vessels.dicomweb.client import ArchiveClient, Instance
from retina_vessels.errors import ArchiveError

PAGE_SIZE = 200
# The results that are read at each change found by bisection.
CHANGE_PAGE_SIZE = 10
# An insertion and a deletion between two polls can cancel out. A full listing finds those.
FULL_LISTING_INTERVAL_SECONDS = 6 * 3600
# With more changes than this in one poll, a full listing is used.
MAX_CHANGE_COUNT = 20


class InstanceListing:
    """The instances that match `filters`, in the archive's order."""

    def __init__(self, client: ArchiveClient, filters: dict[str, str]) -> None:
        self._client, self._filters = client, filters
        self._instances: list[Instance] = []
        self._expires_at = 0.0
        # Whether the archive has warned of results after the last one that is listed.
        self._expects_more = False

    def iter_instances(self) -> Iterator[Instance]:
        """Refresh the listing, and yield all of its instances.

        Raises:
            ArchiveError: the archive is unavailable, or does not list all of its results.
        """
        known = self._update_known() if time.monotonic() < self._expires_at else None
        if known is None:
            self._expects_more = False
        is_full_listing, instances = known is None, known or []
        # After an error or an interruption, the cache is not trusted.
        expires_at, self._expires_at = self._expires_at, 0.0
        yield from instances
        yield from self._iter_remaining(instances)
        if is_full_listing:
            expires_at = time.monotonic() + FULL_LISTING_INTERVAL_SECONDS
        self._instances, self._expires_at = instances, expires_at

    def _search_page(self, offset: int, limit: int) -> list[Instance]:
        page = self._client.search_page(self._filters, offset, limit)
        if page.instances or page.is_truncated:
            self._expects_more = page.is_truncated
        return page.instances

    def _iter_remaining(self, instances: list[Instance]) -> Iterator[Instance]:
        """Append and yield results until a page is empty; an archive may return short pages."""
        uids = {instance.uid for instance in instances}
        while True:
            page = self._search_page(len(instances), PAGE_SIZE)
            page_uids = {instance.uid for instance in page}
            if not page_uids and not self._expects_more:
                return
            if page_uids <= uids:
                cause = "ignores the offset" if page_uids else "sends Warning: 299"
                raise ArchiveError(
                    f"{self._client.name} lists only {len(uids)} instances of modality "
                    f"{self._filters['Modality']} and {cause}, so the listing may be incomplete: "
                    "raise the archive's result limit, or enable its paging"
                )
            instances += page
            yield from (instance for instance in page if instance.uid not in uids)
            uids |= page_uids

    def _update_known(self) -> list[Instance] | None:
        """Return the current listing up to its last cached instance, or None to list it all."""
        cached = self._instances
        offsets = {instance.uid: offset for offset, instance in enumerate(cached)}
        updated: list[Instance] = []
        start = 0
        for _ in range(MAX_CHANGE_COUNT):
            end = self._find_change(start, shift=len(updated) - start)
            updated += cached[start:end]
            page = []
            if end < len(cached):
                page = self._search_page(len(updated), CHANGE_PAGE_SIZE)
            if not page:
                is_consistent = len({instance.uid for instance in updated}) == len(updated)
                # A warning from a probe during bisection says nothing about the end.
                self._expects_more &= end == len(cached)
                return updated if is_consistent else None
            updated += page
            start = max(end, *(offsets.get(instance.uid, -1) + 1 for instance in page))
        return None

    def _find_change(self, start: int, shift: int) -> int:
        """Return the first cached offset from `start` whose instance has not moved by `shift`."""
        cached = self._instances

        def has_changed(offset: int) -> bool:
            return self._search_page(offset + shift, limit=1)[:1] != [cached[offset]]

        if start == len(cached) or not has_changed(len(cached) - 1):
            return len(cached)
        return bisect_left(range(len(cached) - 1), True, lo=start, key=has_changed)
