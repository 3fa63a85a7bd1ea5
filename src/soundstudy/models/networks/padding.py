"""Zero padding by concatenation.

`tf.pad` copies value by value, and oneDNN's rewriter aborts the process on a padded kernel.
"""

from typing import Any

from soundstudy.models.networks.backend import tf


def pad(x: Any, axis: int, before: int, after: int) -> Any:
    if not (before or after):
        return x
    shape = list(x.shape)
    zeros = [
        tf.zeros([*shape[:axis], size, *shape[axis:][1:]], x.dtype) for size in (before, after)
    ]
    return tf.concat([part for part in (zeros[0], x, zeros[1]) if part.shape[axis]], axis)


def widen(x: Any, *last_sizes: int) -> Any:
    """Pads the end of the last axes up to these sizes."""
    for axis, size in enumerate(last_sizes, -len(last_sizes)):
        x = pad(x, axis, 0, size - x.shape[axis])
    return x
