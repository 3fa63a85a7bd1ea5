"""Puts converted graphs and their front end together."""

from collections.abc import Sequence

from soundstudy.models.features import tables
from soundstudy.records.bundle import Bundle, Stage
from soundstudy.spec.model import ModelSettings


def make_bundle(
    model: ModelSettings,
    precision: str,
    stages: tuple[Stage, ...],
    class_names: Sequence[str],
    notes: tuple[str, ...] = (),
) -> Bundle:
    from soundstudy.compiler.reader import read_graph

    graphs = [read_graph(stage.tflite) for stage in stages]
    return Bundle(
        model=model.name,
        precision=precision,
        frontend=tables(model.frontend),
        hop_samples=model.hop_samples,
        stages=stages,
        class_names=tuple(class_names),
        params=sum(graph.params for graph in graphs),
        macs=sum(graph.macs for graph in graphs),
        notes=notes,
    )
