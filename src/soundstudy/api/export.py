"""Writes a bundle's exports into a folder, all of them or none, and keeps the user's files."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soundstudy.atomic_writes import draft_folder, replacing_folders
from soundstudy.errors import InputError, UnsupportedError, unknown
from soundstudy.hashing import file_digest
from soundstudy.records.bundle import Bundle
from soundstudy.text import first_few

if TYPE_CHECKING:
    from soundstudy.platforms.mcu.program import BuildTarget

FORMAT_VERSION = 1
FORMATS = ("c", "frontend", "bench", "update", "tflite")
DEFAULT_CHIP = "stm32l476"
_ORIGIN_FILE = "origin.json"


def export_bundle(
    bundle: Bundle,
    origin: str,
    formats: Iterable[str],
    folder: Path,
    overwrite: bool = False,
    c_name: str | None = None,
    c_platform: str | None = None,
    studied_on: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Writes each format to a subfolder of its name. If one cannot be made, nothing is written.

    `studied_on` holds the settings of the row's platform. If that is a microcontroller, the C is
    written for it, unless `c_platform` names another.
    """
    formats = list(dict.fromkeys(formats))
    for name in formats:
        if name not in FORMATS:
            raise InputError(unknown("export format", name, FORMATS))
    if formats == ["tflite"] and (c_name or c_platform):
        raise InputError("a name and a platform apply to C only, not to the `tflite` format.")
    with tempfile.TemporaryDirectory() as scratch:
        made = {folder / name: Path(scratch, name) for name in formats}
        for staged in made.values():
            staged.mkdir()
            if staged.name == "tflite":
                from soundstudy.platforms.linux.export import export_tflite

                export_tflite(bundle, staged)
            else:
                _export_c(bundle, staged, c_name, c_platform, studied_on)
            _write_origin(bundle, origin, staged)
        try:
            _install(made, overwrite)
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{error.filename or folder}: {cause}.") from error
    return list(made)


def _export_c(
    bundle: Bundle,
    folder: Path,
    name: str | None,
    platform: str | None,
    studied_on: Mapping[str, Any] | None,
) -> None:
    """Writes the format that `folder` is named for."""
    from soundstudy.platforms.mcu import export

    try:
        if folder.name == "update":
            export.export_update(bundle, folder, name)
        elif folder.name == "bench":
            export.export_bench(bundle, folder, _build_target(platform, studied_on, "serial"))
        else:
            write = export.export_library if folder.name == "c" else export.export_frontend
            write(bundle, folder, name, _build_target(platform, studied_on, DEFAULT_CHIP))
    except UnsupportedError as error:
        frontend_may_help = folder.name != "frontend" and bundle.stages[0].format != "onnx"
        other = ", and --format frontend for another runtime" if frontend_may_help else ""
        raise UnsupportedError(
            f"{bundle.model} cannot be exported as C: {str(error).rstrip('.')}. Nothing was "
            f"written; --format tflite exports it for a Linux machine{other}."
        ) from error


def _build_target(
    platform: str | None, studied_on: Mapping[str, Any] | None, usual: str
) -> "BuildTarget":
    """Returns what the C is for: the named platform, or else the row's, or else the usual one."""
    from soundstudy.spec.catalogue import Catalogue, plugin_names

    target: BuildTarget | None = None
    if platform is None and studied_on and studied_on["runner"] in plugin_names("runners"):
        target = Catalogue().platform(dict(studied_on)).build_target()
    target = target or Catalogue().platform(platform or usual).build_target()
    if target is None:
        raise InputError(
            f"'{platform}' takes no C. Name a chip with --platform, or use --format tflite for a "
            "Linux machine."
        )
    return target


def _write_origin(bundle: Bundle, origin: str, folder: Path) -> None:
    described = {
        "format_version": FORMAT_VERSION,
        "made_by": f"soundstudy {version('soundstudy')}",
        "origin": origin,
        "bundle_digest": bundle.digest,
        "thresholds": asdict(bundle.thresholds),
        "sha256": _digests(folder),
    }
    (folder / _ORIGIN_FILE).write_text(json.dumps(described, indent=2) + "\n", "utf-8")


def _digests(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def _install(made: Mapping[Path, Path], overwrite: bool) -> None:
    """Moves the exports into place. `made` maps each target to the folder with its new files."""
    for target in made:
        _refuse_obstacle(target / _ORIGIN_FILE)
        if target.parent.exists():
            with draft_folder(target.resolve().parent):  # puts back what a killed export moved
                pass
    changed = {target: _changed_files(target, staged) for target, staged in made.items()}
    taken = [str(path) for paths in changed.values() for path in paths if os.path.lexists(path)]
    if taken and not overwrite:
        raise InputError(
            f"the export would replace {first_few(taken, 5)}. Nothing was "
            "written. Choose another folder, or replace them with --force."
        )
    # A format's folder may be a link into a project, and then stays one.
    places = {target: target.resolve() for target, paths in changed.items() if paths}
    with ExitStack() as stack:
        parents = {place.parent for place in places.values()}
        drafts = {parent: stack.enter_context(replacing_folders(parent)) for parent in parents}
        for target, place in places.items():
            draft = drafts[place.parent] / place.name
            if place.exists():
                shutil.copytree(place, draft, symlinks=True, copy_function=_link_or_copy)
            for name in [*_earlier_export(draft), *_digests(made[target])]:
                (draft / name).unlink(missing_ok=True)
            shutil.copytree(made[target], draft, dirs_exist_ok=True)


def _changed_files(target: Path, staged: Path) -> list[Path]:
    changed = []
    for name, digest in _digests(staged).items():
        path = target / name
        _refuse_obstacle(path)
        # Writing through a link would change files outside the export.
        folders = (target / above for above in Path(name).parents[:-1])
        if link := next(filter(Path.is_symlink, folders), None):
            raise InputError(f"{link} is in the way of the export. Choose another folder.")
        if not path.is_file() or file_digest(path) != digest:
            changed.append(path)
    return changed


def _refuse_obstacle(path: Path) -> None:
    """Refuses a folder where a file must go, and a file where a folder must."""
    obstacles = [path] if path.is_dir() else []
    obstacles += [above for above in path.parents if above.exists() and not above.is_dir()]
    if obstacles:
        raise InputError(f"{obstacles[0]} is in the way of the export. Choose another folder.")


def _earlier_export(folder: Path) -> list[str]:
    """Names the files that an earlier export wrote here, and that nobody has changed since."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((folder / _ORIGIN_FILE).read_bytes())["sha256"]
        inside = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
        present = [name for name in listed if name in inside and (folder / name).is_file()]
        return [name for name in present if file_digest(folder / name) == listed[name]]
    return []


def _link_or_copy(source: str, target: str) -> None:
    """A hard link is quick, even for a Python environment that a user has made in the folder."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
