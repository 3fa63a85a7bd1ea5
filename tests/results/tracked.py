"""Runs a study's outcomes through the tracker, as the engine does."""

from dataclasses import replace
from pathlib import Path

from soundstudy.results.tracking.connection import Connection, store_address
from soundstudy.results.tracking.store import read_report
from soundstudy.results.tracking.tracker import Tracker

NAME = 'it\'s a "study" 100%'


def tracker(name=NAME):
    return Tracker(name, {"name": name}, Path("study.yaml"))


def track(outcomes, name=NAME):
    opened = tracker(name)
    return opened.conclude([opened.finished(o.key) or opened.log(o) for o in outcomes])


def lasting(result, seconds):
    """The outcome, with trainings that each took so long."""
    folds = (replace(f, training=replace(f.training, seconds=seconds)) for f in result.folds)
    return replace(result, folds=tuple(folds))


def read_rows(name):
    return read_report([name]).rows


def client():
    return Connection(store_address(), create=False).client


def runs(kind=None, name=NAME, deleted_too=False):
    experiment_id = client().get_experiment_by_name(name).experiment_id
    found = client().search_runs([experiment_id], run_view_type=3 if deleted_too else 1)
    return [run for run in found if kind in (None, run.data.tags.get("kind"))]
