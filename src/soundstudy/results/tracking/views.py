"""The columns with which MLflow's UI opens a study.

MLflow applies a shared view only once, and forgets it on a reload or after Back. A view in the
browser's own storage lasts, so `study ui` copies the shared view there.
"""

import json
import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from soundstudy.records.outcome import CLEAN
from soundstudy.results.report.tasks import task_of
from soundstudy.results.rows import Row, places
from soundstudy.results.tracking.connection import Address, Connection, Tag
from soundstudy.results.tracking.runs import safe_key

VIEW = "latest-rows"
STORE_VARIABLE = "MLFLOW_BACKEND_STORE_URI"
_VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_COSTS = ("ram_bytes", "flash_bytes")
_TAGS = ("marks", Tag.STATUS)
_FIRST_COLUMN = "attributes.`Run Name`"


def view_tags(row: Row | None) -> dict[str, str]:
    """Returns a study's view for rows like this one, stored as MLflow's Share button stores one."""
    chief, others = [], []
    order = "attributes.start_time"
    if row:
        task = task_of(row)
        order = _key(row["ranked_in"], row["ranked_by"])
        shown = (column.key for column in task.score_columns([row]) if column.key)
        metrics = [key for key in shown if "_ci_" not in key]
        chief = [_key(row["ranked_in"], metric) for metric in metrics]
        others = [_key(place, key) for place in places(row) for key in task.metrics([row])]
    timing = [_key(CLEAN, "latency_ms"), "tags.`latency_source`"]
    answer = [_key(CLEAN, "power_mw"), "tags.`recommended`"]
    rest = [*(_key(CLEAN, key) for key in _COSTS), *(f"tags.`{key}`" for key in _TAGS)]
    columns = list(dict.fromkeys([*chief, *timing, *answer, *others, *rest]))
    widths = {_FIRST_COLUMN: 340} | {key: 6 * len(key) for key in columns}
    view = {
        "searchFilter": f"tags.{Tag.LATEST} = 'true'",
        "orderByKey": order,
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    return {"mlflow.experimentKind": "custom_model_development", _VIEW_TAG: json.dumps(view)}


def _key(place: str, metric: str) -> str:
    return f"metrics.`{metric if place == CLEAN else safe_key(f'{place}.{metric}')}`"


def app() -> Any:
    """Returns MLflow's own server, whose page also hands each study's view to the browser."""
    from flask import request
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app as whole

    @pages.before_request
    def page_with_views() -> tuple[str, dict[str, str]] | None:
        if request.path != "/":
            return None
        page = Path(str(pages.static_folder), "index.html").read_text("utf-8")
        return page.replace("</head>", f"{_script()}</head>", 1), {"Cache-Control": "no-store"}

    return whole


def _script() -> str:
    from jinja2 import Environment

    client = Connection(Address(os.environ[STORE_VARIABLE]), create=False).client
    studies = [
        {"id": study.experiment_id, "created": study.creation_time, "view": study.tags[_VIEW_TAG]}
        for study in client.search_experiments()
        if _VIEW_TAG in study.tags
    ]
    template = files(__package__).joinpath("views.html.j2").read_text("utf-8")
    return Environment(autoescape=True).from_string(template).render(studies=studies)
