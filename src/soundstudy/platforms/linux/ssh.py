"""The way to an agent on another machine: the user's own `ssh`, and nothing else."""

import base64
import json
import logging
import re
from collections.abc import Generator

from soundstudy.agent.hardware import Hardware
from soundstudy.agent.protocol import Frame
from soundstudy.errors import StudyError
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.platforms.linux.package import agent_archive, pip_wheel, sources
from soundstudy.platforms.linux.replies import Environment, parse
from soundstudy.platforms.linux.session import Facts, StepError, runtime_step, start_runtime
from soundstudy.platforms.linux.settings import CoralPlatform, SshPlatform
from soundstudy.spec.platform import CheckStep

OLDEST_PYTHON = (3, 9)
SSH_FAILED = 255
CONNECT_TIMEOUT_S = 10
# None of these touches keys or host-key checks. Batch mode fails where ssh would ask a question.
OPTIONS = (
    "BatchMode=yes",
    f"ConnectTimeout={CONNECT_TIMEOUT_S}",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
# All that the device's shell is ever given. Whatever a study names arrives on standard input.
# The shell outlives Python so that a crash shows in its status; ssh would report only 255.
REMOTE_COMMAND = (
    "sh -c 'echo; echo soundstudy-shell; IFS= read -r python; IFS= read -r code; "
    'case $python in "~/"*) python=$HOME/${python#??};; esac; "$python" -c "$code"; exit $?\''
)
# Valid in any Python, so that one too old can say so. The login folder's files shadow no module.
_FIRST_CODE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    r"sys.stdout.write('\nsoundstudy-python %d.%d.%d\n' % sys.version_info[:3]); "
    "sys.stdout.flush(); exec(getattr(sys.stdin, 'buffer', sys.stdin).read({size}))"
)
# What ssh may say, how to mend it, and whether waiting could.
_REACH_REMEDIES = (
    (
        "Host key verification failed",
        "Run `ssh {host}` once, and check the device's key before you accept it.",
        False,
    ),
    (
        "Permission denied|Too many authentication",
        "A login must work without a prompt: run `ssh-copy-id {host}`, and `ssh-add` if your key "
        "has a passphrase.",
        False,
    ),
    ("Could not resolve", "Check the name in `host:`, or use the device's address.", True),
    ("", "Check that it is on, has SSH enabled, and that `ssh {host}` logs in.", True),
)
_DROPPED = "Connection (reset|closed)|closed by remote host|Broken pipe"

_log = logging.getLogger(__name__)


class SshRoute:
    def __init__(self, settings: SshPlatform) -> None:
        self._settings = settings
        self.label = settings.host or settings.name
        self.store_bytes: int | None = settings.store_mib * 2**20

    def open(self, timeout_s: float) -> Link:
        host = self._settings.host
        if host is None:
            raise StepError(
                "reach",
                "no host is given",
                f"Add one in the study file: {{use: {self._settings.name}, host: USER@HOST}}.",
            )
        options = [word for option in OPTIONS for word in ("-o", option)]
        try:
            return Link(["ssh", "-T", "-a", "-x", *options, "--", host, REMOTE_COMMAND], timeout_s)
        except OSError as error:
            raise StepError(
                "reach", f"`ssh` cannot be run: {error.strerror}", "Install OpenSSH's client."
            ) from error

    def was_dropped(self, error: LinkError) -> bool:
        return error.status is not None and (error.status == SSH_FAILED or error.status < 0)

    def greet(self, link: Link, delegate: str | None) -> Generator[CheckStep, None, Facts]:
        yield self._reach(link)
        yield self._start_agent(link)
        hardware = parse(Hardware, link.ask(Frame({"op": "hardware"})))
        yield self._accept(hardware)
        python = self._settings.python
        if python is None:
            self._install(link)
            remedy = f"Delete {self._settings.folder} on the device to install afresh."
        else:
            remedy = f"Mend {python}, or leave `python:` out to have a runtime installed for you."
        versions = start_runtime(link, python is None, delegate, remedy)
        yield runtime_step(versions)
        return Facts(hardware, versions)

    def _reach(self, link: Link) -> CheckStep:
        try:
            # A login script may print anything first.
            link.converse(b"", b"soundstudy-shell")
        except LinkError as error:
            if self.was_dropped(error) and re.search(_DROPPED, error.log):
                raise
            _, remedy, may_pass = next(r for r in _REACH_REMEDIES if re.search(r[0], error.log))
            finding = error.log or f"ssh {error}"
            raise StepError("reach", finding, remedy.format(host=self.label), may_pass) from error
        return CheckStep("reach", True, f"logged in to {self.label}")

    def _start_agent(self, link: Link) -> CheckStep:
        python = self._settings.python or "python3"
        remedy = "Name an interpreter of Python 3.9 or later with `python:`, or install python3."
        (bootstrap,) = sources("agent/bootstrap.py").values()
        lines = f"{python}\n{_FIRST_CODE.format(size=len(bootstrap))}\n"
        try:
            version = link.converse(lines.encode(), b"soundstudy-python ")
        except LinkError as error:
            if self.was_dropped(error):
                raise
            raise StepError("Python", error.log or f"{python} {error}", remedy) from error
        if tuple(map(int, re.findall(r"\d{1,9}", version))) < OLDEST_PYTHON:
            raise StepError("Python", f"{python} is Python {version}", remedy)
        archive = base64.b64encode(agent_archive()).decode()
        order = json.dumps({"folder": self._settings.folder, "archive": archive})
        answer = link.converse(bootstrap + order.encode() + b"\n")
        if answer != "ready":
            raise StepError("Python", answer, "Free some space, or name another `folder:`.")
        return CheckStep("Python", True, f"{python} is Python {version}")

    def _accept(self, hardware: Hardware) -> CheckStep:
        board = self._settings.board
        # Whole words: a Pi 400 is not a Pi 4.
        if board and not f"{hardware.board} ".startswith(f"{board} "):
            coral = ", runner: coral" if isinstance(self._settings, CoralPlatform) else ""
            raise StepError(
                "hardware",
                f"this is not a {board} but {hardware.description}",
                "The `linux` platform takes any host and shows its real hardware: "
                f"{{use: linux{coral}, host: {self.label}}}.",
            )
        return CheckStep("hardware", True, f"{hardware.description}; {hardware.system}")

    def _install(self, link: Link) -> None:
        state = parse(Environment, link.ask(Frame({"op": "environment"})))
        if state.installed:
            return
        _log.warning("%s: installing NumPy and a TFLite runtime, this once.", self.label)
        try:
            link.ask(Frame({"op": "install"}, b"" if state.has_pip else pip_wheel()))
        except LinkError:
            raise
        except StudyError as error:
            raise StepError(
                "runtime",
                str(error),
                "The device needs a 64-bit system and, this once, access to PyPI. Or name an "
                "interpreter that has NumPy and a TFLite runtime with `python:`.",
            ) from error
