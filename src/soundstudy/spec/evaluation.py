"""How a study splits its data and counts its answers."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from soundstudy.records.outcome import Protocol, Voting
from soundstudy.spec.settings import Settings

Share = Annotated[float, Field(gt=0, lt=1)]
Validation = Literal["fold", "none"] | Share


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Evaluation(Settings):
    folds: Literal["all"] | Annotated[tuple[int, ...], Field(min_length=1)] = "all"
    voting: Voting = "mean"
    overlap: Annotated[float, Field(ge=0, lt=1)] | None = None  # replaces each model's own hop
    validation: Validation = "fold"
    protocol: Annotated[tuple[Protocol, ...], BeforeValidator(as_list), Field(min_length=1)] = (
        "folds",
    )
