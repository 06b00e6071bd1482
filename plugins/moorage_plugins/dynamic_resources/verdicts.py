"""What each selector has answered for each device.

Evaluations are shared by all devices that look alike to a selector. Each result is stored before it is paid for,
so an attempt that is cut short loses none, and the next one gets further.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage import Cluster, Lru, Mask
from moorage_plugins.dynamic_resources.selectors import UNKNOWN, CelSelector, visible_part
from moorage_plugins.dynamic_resources.table import Numbering, Reachable

KEPT_SELECTORS = 2048
KEPT_VIEWS = 64
_FEW_DEVICES = 256
_SELECTING = "evaluating its device selectors"


class _View:
    """Devices as seen by the selectors that read certain names. Look 0 stands for a device not yet looked at."""

    def __init__(self, serial: int) -> None:
        self.serial = serial
        self.looks: Numbering[bytes] = Numbering()
        self.looks.of(b"")
        self.look_of: NDArray[np.int32] = np.zeros(0, np.int32)  # By the number of a device's traits.


class _Answers:
    def __init__(self, expression: str) -> None:
        self.selector = CelSelector(expression)
        self.view_serial = -1
        self.by_look: NDArray[np.int8] = np.zeros(0, np.int8)


class Verdicts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: Lru[_Answers] = Lru(KEPT_SELECTORS)
        self._views: Lru[_View] = Lru(KEPT_VIEWS)
        self._serials = count()

    def problem(self, expression: str) -> str:
        """Why it can be evaluated for no device, if so."""
        return self._compiled(expression).selector.problem

    def judge(
        self, expression: str, devices: Reachable, needed: Mask
    ) -> tuple[NDArray[np.int8], dict[str, int]]:
        """An answer for each device, known at least for those `needed`, and the numbers of the errors among them."""
        answers = self._compiled(expression)
        looks = self._looks(answers, devices, needed)
        for look, position in self._one_of_each(looks, needed & (answers.by_look.take(looks) == UNKNOWN)):
            answers.by_look[look], work = answers.selector.judge(devices.device(position))
            self._cluster.spend(work, _SELECTING, cached=True)
        return np.take(answers.by_look, looks), answers.selector.errors

    def recall(self, expression: str, devices: Reachable) -> tuple[NDArray[np.int8], dict[str, int]]:
        """As `judge`, but only what is known without an evaluation."""
        if (answers := self._answers.peek(expression)) is None:
            return np.full(len(devices.traits), UNKNOWN, np.int8), {}
        looks = self._looks(answers, devices, devices.present & (len(devices.traits) <= _FEW_DEVICES))
        return np.take(answers.by_look, looks), answers.selector.errors

    def _compiled(self, expression: str) -> _Answers:
        is_new = self._answers.peek(expression) is None
        answers = self._answers.get(expression, lambda: _Answers(expression))
        self._cluster.spend(answers.selector.setup_work if is_new else 1, _SELECTING, cached=is_new)
        return answers

    def _looks(self, answers: _Answers, devices: Reachable, needed: Mask) -> NDArray[np.int32]:
        """The look of each device. Afterwards `answers.by_look` has an entry for each."""
        names = answers.selector.reads
        view = self._views.get(names, lambda: _View(next(self._serials)))
        view.look_of = _padded(view.look_of, len(devices.table.traits.values))
        unseen = needed & (view.look_of.take(devices.traits) == 0)
        for traits, position in self._one_of_each(devices.traits, unseen):
            device = devices.device(position)
            view.look_of[traits] = view.looks.of(msgspec.json.encode(visible_part(device, names)))
            self._cluster.spend(4 + len(device.spec.attributes) // 4, _SELECTING, cached=True)
        if answers.view_serial != view.serial:  # The view was dropped, and its looks are numbered anew.
            answers.view_serial, answers.by_look = view.serial, np.zeros(0, np.int8)
        answers.by_look = _padded(answers.by_look, len(view.looks.values))
        looks: NDArray[np.int32] = view.look_of.take(devices.traits)
        return looks

    def _one_of_each(self, numbers: NDArray[Any], among: Mask) -> Iterator[tuple[int, int]]:
        """Each distinct number, with a position at which it stands."""
        (positions,) = among.nonzero()
        if not len(positions):
            return iter(())
        self._cluster.spend(20 + len(positions) // 20, _SELECTING)
        distinct, firsts = np.unique(numbers[positions], return_index=True)
        return zip(distinct.tolist(), positions[firsts].tolist(), strict=True)


def _padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    return array if len(array) >= length else np.pad(array, (0, length - len(array)))
