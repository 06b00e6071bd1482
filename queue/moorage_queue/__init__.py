"""A scheduling queue: active, backing off, or parked until an event may help. It knows nothing of pods."""

from moorage_queue.entry import Entry, Place, Signal, Topics
from moorage_queue.heap import Heap
from moorage_queue.queue import SchedulingQueue

__all__ = ["Entry", "Heap", "Place", "SchedulingQueue", "Signal", "Topics"]
