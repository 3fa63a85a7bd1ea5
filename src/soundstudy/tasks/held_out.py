"""The records in which a task says what sound it holds out, and gets that sound's scores back."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from soundstudy.records.manifest import Clip, Manifest, Split
from soundstudy.records.outcome import ScoredClips, TestSet

# Just above an RMS of one 16-bit step. Below it lie padding and dither, never a labelled sound.
AUDIBLE_DBFS = -90.0
# The validation clips in a simulated street, which is drawn apart from any that is tested on.
VALIDATION_STREET = TestSet("street")


class Sides(NamedTuple):
    """The clips and the negatives on each side of a split."""

    train: list[Clip]
    validation: list[Clip]
    test: list[Clip]
    train_negatives: list[Clip]
    validation_negatives: list[Clip]
    test_negatives: list[Clip]

    @classmethod
    def of(cls, manifest: Manifest, split: Split) -> "Sides":
        clips, negatives = manifest.clips, manifest.negatives
        return cls(
            [clips[at] for at in split.train],
            [clips[at] for at in split.validation],
            [clips[at] for at in split.test],
            [negatives[at] for at in split.train_negatives],
            [negatives[at] for at in split.validation_negatives],
            [negatives[at] for at in split.test_negatives],
        )

    @property
    def seen(self) -> list[Clip]:
        """All the clips that shape the model or its thresholds."""
        return [*self.train, *self.validation, *self.train_negatives, *self.validation_negatives]

    def testing_validation(self) -> "Sides":
        """Returns the sides with the validation sound in the place of the test sound."""
        return Sides(
            self.train, [], self.validation, self.train_negatives, [], self.validation_negatives
        )


class Sound(NamedTuple):
    """Clips that are to be scored. Their `TestSet` names the environment, if there is one."""

    clips: Sequence[Clip]
    is_stream: bool = False  # then each is heard to its end, whatever a model's `max_windows`


class Validation(NamedTuple):
    """The scored sound that thresholds are chosen on. Any of it may be empty."""

    scored: Mapping[TestSet, ScoredClips]
    # "rehearsed" clips are training clips, scored in cross-validation. Those that are "trained on"
    # are scored by the very model that has learnt them.
    origin: Literal["held out", "rehearsed", "trained on"] = "held out"
