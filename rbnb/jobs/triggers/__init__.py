"""Triggers add jobs by themselves: on a schedule, on samples, on silence, or on connections.

- `trigger` has the base classes.
- `cron` fires on a schedule.
- `samples` fires on thresholds or on every sample, which `event_search` finds in a block.
- `silence` fires when channels have no samples for a while.
- `sessions` fires when a source connects or leaves.
"""

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.cron import CronTrigger
from rbnb.jobs.triggers.samples import SampleTrigger
from rbnb.jobs.triggers.sessions import SessionTrigger
from rbnb.jobs.triggers.silence import SilenceTrigger
from rbnb.jobs.triggers.trigger import Trigger, TriggerContext

__all__ = ["TriggerContext", "make_trigger"]

_KINDS: dict[str, type[Trigger]] = {
    "cron": CronTrigger,
    "threshold": SampleTrigger,
    "sample": SampleTrigger,
    "silence": SilenceTrigger,
    "connect": SessionTrigger,
    "leave": SessionTrigger,
}


def make_trigger(config: TriggerConfig, context: TriggerContext) -> Trigger:
    return _KINDS[config.kind](config, context)
