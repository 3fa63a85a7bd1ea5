"""`study init` and `study run`, which start and run a study."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soundstudy.cli.outputs import print_columns
from soundstudy.errors import InputError, describe
from soundstudy.locations import is_yaml

if TYPE_CHECKING:
    from soundstudy.engine.run import Forecast
    from soundstudy.results.rows import Row

SCHEMA_NAME = "study.schema.json"


def init(
    name: Annotated[
        str, typer.Argument(help="The study's name, or the file to write.")
    ] = "my_study",
) -> None:
    """Write a starter study, with a JSON Schema for completion in editors."""
    from importlib.resources import files

    from soundstudy.spec.study import study_schema

    path = Path(name) if is_yaml(Path(name)) else Path("studies", f"{name}.yaml")
    if path.name.startswith("."):
        raise InputError(f"'{name}' is no name for a study. Give one such as: study init street")
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Give another name: study init NAME")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(SCHEMA_NAME).write_bytes(json.dumps(study_schema(), indent=1).encode())
        with path.open("xb") as stream:
            stream.write((files("soundstudy.spec") / "starter.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}. {describe(error)}") from error
    argument = f'"{path}"' if " " in str(path) else str(path)
    print(f"Wrote {path}. Run it with: study run {argument}")


def run(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A study file, or a name from `study list`.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: training.epochs=5."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the jobs, what is cached and a rough time.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=1024, help="Jobs at once. Default: what cores and memory allow."),
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    remeasure: Annotated[bool, typer.Option("--remeasure", help="Repeat the timings.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a device is unavailable.")
    ] = False,
    details: Annotated[
        bool, typer.Option("--details", help="Print every column and note.")
    ] = False,
) -> None:
    """Train, convert, score and time all that a study names, and recommend a model and device."""
    from soundstudy.spec.study import load_study

    study = load_study(file, overrides or ())

    from soundstudy.engine.execution.scheduler import Progress
    from soundstudy.engine.run import RunOptions, forecast, run_study

    options = RunOptions(jobs, cluster, remeasure)
    progress = Progress(debug=bool(context.obj))
    if dry_run:
        _print_forecast(forecast(study, options, progress))
        return

    def show(rows: "list[Row]") -> None:
        from soundstudy.results.report.terminal import finished_line

        progress.say("\n".join(map(finished_line, rows)))

    try:
        done = run_study(study, options, progress, on_rows=show)
    except KeyboardInterrupt:
        progress.say("Stopped. Finished jobs are kept; run the study again to go on.")
        raise typer.Exit(130) from None

    from soundstudy.results.report.terminal import print_results

    print_results(done.rows, details)
    if done.logging_problem:
        raise done.logging_problem
    faults = {"failed", "unavailable"} if strict else {"failed"}
    if any(row["status"] in faults for row in done.rows):
        raise typer.Exit(1)


def _print_forecast(plan: "Forecast") -> None:
    from soundstudy.engine.execution.scheduler import duration_text

    rows = []
    for planned in plan.cells:
        if planned.refusal:
            state = "unsupported"
        elif planned.opened.problem:
            state = "unavailable"
        else:
            state = "to run" if plan.to_run.intersection(planned.jobs()) else "cached"
        cell = planned.cell
        rows.append((cell.dataset, cell.model, cell.precision, cell.platform, cell.protocol, state))
    print_columns(("dataset", "model", "precision", "platform", "protocol", "state"), rows)
    print()
    left_by_stage = Counter(job.stage for job in plan.to_run)
    stages = [
        (stage, count, count - left_by_stage[stage], left_by_stage[stage])
        for stage, count in Counter(job.stage for job in plan.jobs).items()
    ]
    print_columns(("stage", "jobs", "cached", "to run"), stages)
    print(
        f"\n{len(plan.to_run)} of {len(plan.jobs)} jobs to run: roughly "
        f"{duration_text(plan.rough_seconds)} with --jobs {plan.workers}."
    )
