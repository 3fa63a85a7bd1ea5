"""The `tflite` export: a bundle, with a script that runs it on a Linux machine."""

from importlib.metadata import version
from pathlib import Path

from soundstudy.platforms.linux.shipping import sources
from soundstudy.platforms.mcu.export_notices import CODE_LICENCE, with_notices
from soundstudy.records.bundle import Bundle

_LIBRARY = (
    "__init__.py",
    "errors.py",
    "records/*.py",
    "inference/*.py",
    *(f"audio/{name}.py" for name in ("__init__", "containers", "decode", "ffmpeg", "mono")),
)
_EXPORTED = Path(__file__).with_name("exported")


def export_tflite(bundle: Bundle, folder: Path) -> None:
    bundle.save(folder)
    code = sources(*_LIBRARY)
    for name in ("classify.py", "install.py", "requirements.txt"):
        code[name] = (_EXPORTED / name).read_bytes()
    if any(stage.format == "onnx" for stage in bundle.stages):
        code["requirements.txt"] += b"onnxruntime\n"
    # The code is the same for every model, so only the README names this one.
    header = (
        f"# SPDX-License-Identifier: {CODE_LICENCE}\n"
        f"# Part of soundstudy {version('soundstudy')}.\n"
    )
    files = {name: header.encode() + source for name, source in code.items()}
    readme = {"README.md": (_EXPORTED / "README.md").read_text("utf-8")}
    files |= {name: text.encode() for name, text in with_notices(readme, bundle).items()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
