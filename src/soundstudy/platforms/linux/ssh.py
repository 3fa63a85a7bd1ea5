"""Starts and reaches an agent on another machine, through the user's own `ssh`."""

import base64
import ipaddress
import json
import logging
import re
import socket
import subprocess
from collections.abc import Generator
from dataclasses import dataclass
from functools import cache

from soundstudy.agent.device import Hardware
from soundstudy.agent.protocol import Message
from soundstudy.errors import StudyError
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.platforms.linux.session import (
    Facts,
    HostPackages,
    StepError,
    parse,
    runtime_step,
    start_runtime,
)
from soundstudy.platforms.linux.shipping import agent_archive, pip_wheel, sources
from soundstudy.spec.platform import CheckStep

# No shell's special characters: a user's ProxyCommand hands %h and %r to a shell.
_USER = r"(?:\w[\w.@+-]*@)?"
_NAME = r"\w[\w.-]*"
_IPV6 = r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?"
_FORMS = (
    rf"{_USER}(?P<host>{_NAME}|{_IPV6})",
    rf"ssh://{_USER}(?P<host>{_NAME}|\[{_IPV6}\])(?::(?P<port>\d{{1,5}}))?/?",
)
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
# A pattern in what ssh says, the remedy, and whether a later try might succeed.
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


def checked_destination(text: str) -> str:
    host_and_port(text.strip())
    return text.strip()


def host_and_port(destination: str) -> tuple[str, int]:
    for form in _FORMS:
        if found := re.fullmatch(form, destination, re.ASCII):
            port = int(found.groupdict().get("port") or 22)
            if 0 < port < 2**16:
                return found["host"].strip("[]").lower(), port
    if ":" in destination.removeprefix("ssh://").rpartition("@")[0]:
        raise ValueError(
            "a host with a password is not an SSH destination. Write USER@HOST, and run "
            "`ssh-copy-id USER@HOST` once"
        )
    raise ValueError(
        f"{destination!r} is not an SSH destination. Write HOST, USER@HOST or "
        "ssh://USER@HOST:PORT; other options belong in ~/.ssh/config"
    )


@cache
def resolved(destination: str) -> tuple[str, int]:
    """Returns the host and port after the user's aliases, without making a connection."""
    host, port = host_and_port(destination)
    try:
        listing = subprocess.run(
            ["ssh", "-G", "--", destination],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        listing = ""  # Connecting will say what is wrong.
    options = dict(re.findall(r"^(hostname|port) (\S+)$", listing, re.MULTILINE))
    return options.get("hostname", host), int(options.get("port", port))


def is_this_machine(host: str) -> bool:
    import psutil

    own_name = socket.gethostname().lower()
    short_name = own_name.partition(".")[0]
    if host in ("localhost", own_name, short_name, f"{short_name}.local"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    own = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    return address.is_loopback or host in own


@dataclass(frozen=True)
class SshRoute:
    """Starts the agent on a host. The fields are those of the platform's settings."""

    name: str
    runner: str
    host: str | None
    board: str | None
    python: str | None
    folder: str
    store_bytes: int

    @property
    def label(self) -> str:
        return self.host or self.name

    def open(self, timeout_s: float) -> Link:
        host = self.host
        if host is None:
            raise StepError(
                "reach",
                "no host is given",
                f"Add one in the study file: {{use: {self.name}, host: USER@HOST}}.",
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
        hardware = parse(Hardware, link.ask(Message({"op": "hardware"})))
        yield self._accept(hardware)
        python = self.python
        if python is None:
            self._install(link)
            remedy = f"Delete {self.folder} on the device to install afresh."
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
        python = self.python or "python3"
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
        order = json.dumps({"folder": self.folder, "archive": archive})
        answer = link.converse(bootstrap + order.encode() + b"\n")
        if answer != "ready":
            raise StepError("Python", answer, "Free some space, or name another `folder:`.")
        return CheckStep("Python", True, f"{python} is Python {version}")

    def _accept(self, hardware: Hardware) -> CheckStep:
        board = self.board
        # Whole words: a Pi 400 is not a Pi 4.
        if board and not f"{hardware.board} ".startswith(f"{board} "):
            runner = "" if self.runner == "ssh" else f", runner: {self.runner}"
            raise StepError(
                "hardware",
                f"this is not a {board} but {hardware.description}",
                "The `linux` platform takes any host and shows its real hardware: "
                f"{{use: linux{runner}, host: {self.label}}}.",
            )
        return CheckStep("hardware", True, f"{hardware.description}; {hardware.system}")

    def _install(self, link: Link) -> None:
        state = parse(HostPackages, link.ask(Message({"op": "environment"})))
        if state.installed:
            return
        _log.warning("%s: installing NumPy and a TFLite runtime, this once.", self.label)
        try:
            link.ask(Message({"op": "install"}, b"" if state.has_pip else pip_wheel()))
        except LinkError:
            raise
        except StudyError as error:
            raise StepError(
                "runtime",
                str(error),
                "The device needs a 64-bit system and, this once, access to PyPI. Or name an "
                "interpreter that has NumPy and a TFLite runtime with `python:`.",
            ) from error
