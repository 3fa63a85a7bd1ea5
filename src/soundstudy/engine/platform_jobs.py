"""The jobs that score and time a bundle on a platform, and where each may run."""

from soundstudy.engine.devices import Target
from soundstudy.engine.jobs import Job, Where, entry_for
from soundstudy.engine.stages.measuring import measure, score
from soundstudy.records.measurement import Device

_TIMING_S = 2.0


def scoring_job(target: Target, device: Device, bundle: Job, windows: Job, seconds: float) -> Job:
    platform = target.platform
    # This machine's accuracy must come from this machine, not from a cluster's node.
    in_worker = Where.HERE if platform.times_this_machine else Where.ANYWHERE
    return Job(
        entry_for("score", score, device.identity, bundle.key, windows.key),
        f"score on {platform.name}",
        score,
        lambda: (target.open_runner, bundle.folder, windows.folder),
        needs=(bundle, windows),
        rough_seconds=seconds,
        where=Where.DEVICE if platform.attached_device else in_worker,
        device=platform.attached_device,
    )


def timing_job(
    target: Target, device: Device, bundle: Job, windows: Job | None, remeasure: bool = False
) -> Job:
    platform = target.platform
    return Job(
        entry_for("time", measure, device.identity, bundle.key, windows and windows.key),
        f"time on {platform.name}",
        measure,
        lambda: (target.open_runner, bundle.folder, windows and windows.folder),
        needs=(bundle, windows) if windows else (bundle,),
        rough_seconds=_TIMING_S,
        where=Where.DEVICE if platform.attached_device else Where.HERE,
        device=platform.attached_device,
        alone=platform.times_this_machine,
        replace=remeasure,
    )
