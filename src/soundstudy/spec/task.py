"""What a study file needs to know of its task. `tasks.task.Task` adds the work itself."""

from collections.abc import Mapping
from typing import Any, ClassVar

# The keys of a study that only some tasks read.
TASK_KEYS = (
    "voting",
    "protocol",
    "not_reviewed",
    "keep_overall",
    "keep_correct",
    "target_accuracy",
    "false_alarms_per_hour",
)


class TaskSettings:
    """Says which keys a task reads, and which defaults it changes."""

    keys: ClassVar[tuple[str, ...]] = ()  # those of `TASK_KEYS` that it reads
    window_overlap: ClassVar[float | None] = None  # for a model that sets no hop of its own
    needs_validation: ClassVar[bool] = False  # whether its models are useless without thresholds
    # Each applies to the entries that have the key and leave it unset.
    dataset_defaults: ClassVar[Mapping[str, Any]] = {}
    model_defaults: ClassVar[Mapping[str, Any]] = {}
