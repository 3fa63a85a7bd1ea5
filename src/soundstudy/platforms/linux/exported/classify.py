"""Classifies a sound file, window by window, with the model in this folder."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path

# The front end's products are so small that these threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

try:
    from soundstudy.audio.decode import stream_pcm
    from soundstudy.errors import StudyError
    from soundstudy.inference.answers import (
        answer_for_all,
        classify_stream,
        events_of,
        scores_for_all,
    )
    from soundstudy.inference.decisions import QUIET, UNKNOWN, rule_of
    from soundstudy.inference.pipeline import Pipeline
    from soundstudy.records.bundle import load_bundle
except ImportError as error:
    sys.exit(f"{error}. Run install.py with this Python first.")


def classify(sound: Path, channel: int | None, events: bool) -> None:
    bundle = load_bundle(Path(__file__).resolve().parent)
    quoted = (json.dumps(name, ensure_ascii=False) for name in bundle.class_names)
    names = {**dict(enumerate(quoted)), UNKNOWN: "unknown", QUIET: "quiet"}
    pcm = stream_pcm(sound, bundle.frontend.settings.sample_rate_hz, channel=channel, on_note=note)
    windows = classify_stream(pcm, bundle, Pipeline(bundle).scores, str(sound))
    if events:
        for event in events_of(windows, bundle):
            print(f"{event.start_s:.3f}\t{event.end_s:.3f}\t{names[event.answer]}", flush=True)
        return
    heard = []
    for window in windows:
        heard.append(window)
        score = "" if math.isnan(window.score) else f"{window.score:.3f}"
        print(f"{window.start_s:.3f}\t{window.end_s:.3f}\t{names[window.answer]}\t{score}")
    if not rule_of(bundle).overlapping:
        answer, score = answer_for_all(heard, bundle), ""
        if answer >= 0:
            score = f"{scores_for_all(heard)[answer]:.3f}"
        print(f"all\t\t{names[answer]}\t{score}")


def note(text: str) -> None:
    print(f"Note: {text}.", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path, help="a sound file, such as WAV, FLAC, Ogg or MP3")
    parser.add_argument("--channel", type=int, help="hear only this one, counted from 1")
    parser.add_argument("--events", action="store_true", help="give a line for each event")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        classify(**vars(parser.parse_args()))
    except StudyError as error:
        parser.exit(2, f"{error}\n")
    except (BrokenPipeError, KeyboardInterrupt):
        sys.exit(1)
