"""The scans that were read last, kept in memory."""

import threading
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from ctlabel import memory
from ctlabel.imaging.volume import Volume

CACHE_BYTES = 400_000_000  # a larger scan is kept too, but alone


class VolumeCache:
    """Threads that ask for one scan at the same time share one reading of it."""

    def __init__(self) -> None:
        self._kept: LRUCache[Hashable, Volume] = LRUCache(CACHE_BYTES, lambda v: min(v.hu.nbytes, CACHE_BYTES))
        self._in_use: WeakValueDictionary[Hashable, Volume] = WeakValueDictionary()
        self._readers: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, read: Callable[[], Volume], *, keep: bool = True) -> Volume:
        with self._lock:
            reader = self._readers.setdefault(key, threading.Lock())
        # The thread that is reading may be waiting for the very memory that this one has claimed.
        is_reader = reader.acquire(blocking=not memory.has_claim())
        try:
            with self._lock:
                volume = self._kept.get(key) or self._in_use.get(key)
            volume = volume or read()
            with self._lock:
                self._in_use[key] = volume
                if keep:
                    self._kept[key] = volume
            return volume
        finally:
            if is_reader:
                reader.release()

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._kept.pop(key, None)
            self._in_use.pop(key, None)
