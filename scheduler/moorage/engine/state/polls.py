"""Which plugins lack fresh outside data, and what their profiles do without them."""

from collections.abc import Mapping
from functools import partial

from moorage.engine.clock import Clock
from moorage.engine.outbox import Outbox
from moorage.engine.state.pending import PendingPods
from moorage.framework.plugin import Plugin
from moorage.framework.polling import Polled
from moorage.framework.profile import Profile
from moorage.framework.status import Status

# The lists of a profile that such a plugin leaves.
_LEFT = (
    *("together", "clashing", "post_filter", "offering", "steering", "auditing"),
    *("prefer", "describing", "pre_score", "score", "score_nodes"),
)
NOT_YET = "its first poll has not ended"


class Polls:
    def __init__(
        self, profiles: Mapping[str, Profile], pending: PendingPods, clock: Clock, outbox: Outbox
    ) -> None:
        self._profiles, self._pending, self._clock, self._outbox = profiles, pending, clock, outbox
        self.plugins = [plugin for profile in profiles.values() for plugin in profile.polling]
        self._whole = {
            name: {each: vars(profile)[each] for each in _LEFT} for name, profile in profiles.items()
        }
        self._errors = {_key(plugin): NOT_YET for plugin in self.plugins}  # Since the last success.
        self._stale = set(self._errors)
        for profile in profiles.values():
            self._line_up(profile)

    def is_stale(self, plugin: Plugin) -> bool:
        return _key(plugin) in self._stale

    def ended(self, plugin: Plugin, polled: Polled, *, expires: bool = True) -> None:
        """A what-if polls once and then skips ahead in time, so its data never `expires`."""
        key, was_stale = _key(plugin), self.is_stale(plugin)
        former, self._errors[key] = self._errors[key], polled.error
        if not polled.error:
            self._stale.discard(key)
            if expires:
                self._clock.at(
                    self._clock.now + plugin.stale_seconds, (Polls, key), partial(self._expire, key)
                )
        if was_stale:
            self._line_up(self._profiles[key[0]])
        # A new error wakes them too, so that their messages name it.
        if polled.changed or (was_stale and not (polled.error and polled.error == former)):
            self._pending.wake_refused_by(plugin.name)
            self._outbox.on_work()

    def _expire(self, key: tuple[str, str]) -> None:
        self._stale.add(key)
        self._line_up(self._profiles[key[0]])

    def _line_up(self, profile: Profile) -> None:
        stale = [plugin for plugin in profile.polling if self.is_stale(plugin)]
        whole = self._whole[profile.name]
        for name, plugins in whole.items():
            setattr(profile, name, [plugin for plugin in plugins if plugin not in stale])
        refusals = [(plugin, self._refusal(plugin)) for plugin in stale]
        gates, guards = (
            _gates(profile, whole),
            (*profile.forbidding, *profile.guarding, *profile.naming_losses),
        )
        profile.without_data = [each for each in refusals if each[0] in gates]
        profile.ranking_without_data = [each for each in refusals if each[0] not in gates]
        profile.guarding_without_data = [each for each in refusals if each[0] in guards]

    def _refusal(self, plugin: Plugin) -> Status:
        why = self._errors[_key(plugin)] or f"no poll has ended for {plugin.stale_seconds:g} s"
        return Status.pending(f"the plugin {plugin.name} has no fresh data: {why}")


def _gates(profile: Profile, whole: Mapping[str, list[Plugin]]) -> list[Plugin]:
    """The plugins whose data may keep a pod off a node, rather than only make it less welcome there."""
    wishing = (*whole["prefer"], *whole["score"], *whole["score_nodes"])
    return [
        *(*profile.pre_enqueue, *profile.filters, *whole["together"], *profile.permit),
        *(
            each for each in profile.pre_filter if each not in whole["prefer"]
        ),  # There it may only be to skip.
        *(each for each in (*profile.reserve, *profile.pre_bind) if each not in wishing),  # Or to keep count.
    ]


def _key(plugin: Plugin) -> tuple[str, str]:
    return plugin.scheduler.profile, plugin.name
