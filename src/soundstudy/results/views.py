"""How a study first looks in MLflow's UI, which by itself shows no figure in its table."""

import json

from soundstudy.results import tags

# Without this, a new browser lands on the GenAI pages.
_WORKFLOW = "workflowType=machine_learning"
_VIEW = "latest-rows"
_METRICS = ("accuracy", "f1_macro", "latency_ms", "ram_bytes", "flash_bytes")
_TAGS = ("latency_source", "marks", tags.STATUS)

ALL_STUDIES_PAGE = f"/#/experiments?{_WORKFLOW}"


def experiment_tags() -> dict[str, str]:
    """The view is stored as MLflow's own Share button stores one."""
    columns = [*(f"metrics.`{key}`" for key in _METRICS), *(f"tags.`{key}`" for key in _TAGS)]
    widths = {"attributes.`Run Name`": 380}
    view = {
        "searchFilter": f"tags.{tags.LATEST} = 'true'",
        "orderByKey": "metrics.`accuracy`",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": list(widths),  # a width counts only for a column that is listed here
        "columnWidths": widths,
    }
    return {
        "mlflow.experimentKind": "custom_model_development",
        f"mlflow.sharedViewState.{_VIEW}": json.dumps(view),
    }


def study_page(experiment_id: str) -> str:
    return f"/#/experiments/{experiment_id}/runs?{_WORKFLOW}&viewStateShareKey={_VIEW}"


def model_page(experiment_id: str, model_id: str) -> str:
    """Relative, so that it holds behind any address."""
    return f"#/experiments/{experiment_id}/models/{model_id}/artifacts"
