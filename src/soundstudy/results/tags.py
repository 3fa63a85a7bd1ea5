"""The tags and files by which soundstudy finds its own runs. Short tags are for people too."""

KIND = "kind"  # row, fold, training or report
LATEST = "latest"  # "true" on the rows and the report of the study's latest run
STATUS = "status"
KEY = "soundstudy.key"  # of a run's inputs
FORMAT_VERSION = "soundstudy.format_version"
LOCK = "soundstudy.lock"  # the one that the run's writer held
MODEL_ID = "soundstudy.model_id"
MODEL_TRAINED_FOR = "soundstudy.model_trained_for"
ALL_FOLDS = "all folds"  # its value for a final model
LATEST_REPORT = "soundstudy.latest_report"  # on the experiment
PARENT = "mlflow.parentRunId"

ROW_FILE = "row.json"  # a row before comparison, with its resamples
ROWS_FILE = "rows.json"  # a report's rows
