import numpy as np
import soundfile


def test_held_out_recordings_are_scored_as_streams(project):
    folder = project.folder / "field"
    folder.mkdir()
    time_s = np.arange(12 * 8000) / 8000
    for number in range(6):
        sound = np.random.default_rng(number).normal(0, 0.05, len(time_s))
        # The last tone has no label, so each recording holds one false alarm.
        for start_s in (1, 5, 9):
            sound += 0.3 * np.sin(2 * np.pi * 900 * time_s) * (abs(time_s - start_s - 0.5) < 0.5)
        soundfile.write(folder / f"{number}.wav", sound, 8000)
        (folder / f"{number}.txt").write_text("1\t2\tbeep\n5\t6\tbeep\n")
    dataset = {"use": "audacity", "path": "../field", "unlabelled": "background", "folds": 3}
    project.write_study(datasets=[dataset], monitoring={"confidence": "none"})

    project.run()
    (row,) = project.rows()
    assert row["event_recall"] == 1
    assert round(row["false_alarms_per_hour"]) == 3600 / 12
