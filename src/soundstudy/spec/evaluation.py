"""How a study splits its data, in which environments it scores, and how it sets thresholds."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from soundstudy.records.bundle import MOST_WAKE_DB
from soundstudy.records.outcome import CLEAN, TEST_ON, Protocol, Voting
from soundstudy.spec.settings import Entry, Name, Settings, UserPath

AUTO = "auto"
Share = Annotated[float, Field(gt=0, lt=1)]
Validation = Literal["auto", "fold", "none"] | Share
Decibels = Annotated[float, Field(ge=-120, le=120)]


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{value} is listed twice")
    return values


Item = TypeVar("Item")
Several = Annotated[tuple[Item, ...], BeforeValidator(as_list), Field(min_length=1)]
Distinct = Annotated[Several[Item], AfterValidator(distinct)]


class Evaluation(Settings):
    """Says how clips are split and counted, and which scores rank the rows."""

    folds: Literal["all"] | Distinct[int] = "all"
    voting: Voting = "weighted"
    overlap: Annotated[float, Field(ge=0, lt=1)] | None = None  # replaces each model's own hop
    validation: Validation = "auto"  # `fold`, unless the model cross-validates itself
    protocol: Distinct[Protocol] = ("folds",)
    rank_by: Name = AUTO  # or `clean`, an environment's name or `test_on`
    # This many test clips give the plot against level and SNR, in a study that has environments.
    curve_clips: int = Field(default=100, ge=0)


def ranked_place(rank_by: str, environments: Iterable[str], has_test_on: bool) -> str:
    """Returns the name of the test sound that ranks rows. `auto` takes the most realistic."""
    if rank_by != AUTO:
        return rank_by
    return TEST_ON if has_test_on else next(iter(environments), CLEAN)


class Needs(Settings):
    """What a row must reach, over its whole range, to be recommended."""

    score: float | None = Field(default=None, gt=0, le=1)  # of the figure that ranks
    battery_days: float | None = Field(default=None, gt=0, le=36_500)


class Monitoring(Settings):
    """How each bundle's thresholds are chosen. `auto` chooses on validation windows."""

    confidence: Literal["auto", "none"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    level_dbfs: Literal["auto", "none"] | Annotated[float, Field(gt=-120, le=0)] = "auto"
    keep_overall: float = Field(default=0.85, gt=0, le=1)  # of all right answers, at least
    keep_correct: float = Field(default=0.4, gt=0, le=1)  # of each class's right answers, at least
    # Once the windows that get a class are this accurate, the threshold rises no further.
    target_accuracy: float | None = Field(default=None, gt=0, le=1)
    # For each class of a detector. `auto` chooses its threshold and smoothing for this rate.
    false_alarms_per_hour: float = Field(default=1, gt=0, le=3600)
    # A window must be this far above the background to be heard.
    wake_db: Annotated[float, Field(gt=0, le=MOST_WAKE_DB)] | None = None

    def level_threshold(self, auto_dbfs: float | None) -> float | None:
        """Returns `level_dbfs` as a bundle holds it, given the level that `auto` stands for."""
        if self.level_dbfs == "auto":
            return auto_dbfs
        return None if self.level_dbfs == "none" else self.level_dbfs


class Origin(Settings):
    """Where a room, a microphone or noise comes from: recordings or, without a path, simulation."""

    path: UserPath | None = None  # a file or a folder

    @property
    def source(self) -> str:
        return "recorded" if self.path else "simulated"


class Noise(Origin):
    """Background sound, which is mixed in `snr_db` below the loudest second of the clip."""

    snr_db: Decibels = 10


def _named_simulated(value: Any) -> Any:
    if isinstance(value, str) and value != "simulated":
        raise ValueError("write `simulated`, or name recordings with {path: FILE_OR_FOLDER}")
    return {} if value == "simulated" else value


def _or_simulated(kind: type[Origin]) -> BeforeValidator:
    return BeforeValidator(
        _named_simulated, json_schema_input_type=kind | Literal["simulated", None]
    )


class EnvironmentSettings(Entry):
    """The steps that test sound goes through, in the order of these fields."""

    room: Annotated[Origin | None, _or_simulated(Origin)] = None
    noise: Annotated[Noise | None, _or_simulated(Noise)] = None
    microphone: Annotated[Origin | None, _or_simulated(Origin)] = None
    gain_db: Decibels = 0
    # The gain takes no clip's loudest second below this, and leaves a quieter clip as it is.
    lowest_dbfs: Annotated[float, Field(ge=-120, le=0)] | None = None
    self_noise_dbfs: Annotated[float, Field(ge=-120, lt=0)] | None = -87  # as heard at 16 kHz
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _has_a_free_name(self) -> Self:
        if self.name in (AUTO, CLEAN, TEST_ON):
            raise ValueError(f"'{self.name}' names other scores. Give another `name:`")
        return self

    @property
    def source(self) -> str:
        """Returns the word that marks this environment's figures in every report."""
        sources = {part.source for part in (self.room, self.noise, self.microphone) if part}
        return "partly recorded" if len(sources) > 1 else next(iter(sources), "simulated")

    @property
    def steps(self) -> str:
        """Returns the steps in words, for a report's method."""
        steps = []
        if self.room:
            steps.append(f"a {self.room.source} room")
        if self.noise:
            steps.append(f"{self.noise.source} noise at an SNR of {self.noise.snr_db:g} dB")
        if self.microphone:
            steps.append(f"a {self.microphone.source} microphone")
        if self.gain_db:
            steps.append(f"a gain of {self.gain_db:g} dB")
            if self.lowest_dbfs is not None:
                steps[-1] += f" down to {self.lowest_dbfs:g} dBFS at most"
        if self.self_noise_dbfs:
            steps.append(f"self-noise at {self.self_noise_dbfs:g} dBFS")
        return ", ".join(steps) or "no change"
