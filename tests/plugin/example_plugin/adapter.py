from soundstudy.records.manifest import Clip


def read_prefixed(root, settings):
    for path in sorted(root.glob("*.wav")):
        fold, label, _ = path.stem.split("-")
        yield Clip(path, label, fold=int(fold))
