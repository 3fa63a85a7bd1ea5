"""An SSH destination from a study file. Only what `ssh` can take for nothing else is let in."""

import ipaddress
import re
import socket
import subprocess
from functools import cache

# No shell's special characters: a user's ProxyCommand hands %h and %r to a shell.
_USER = r"(?:\w[\w.@+-]*@)?"
_NAME = r"\w[\w.-]*"
_IPV6 = r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?"
_FORMS = (
    rf"{_USER}(?P<host>{_NAME}|{_IPV6})",
    rf"ssh://{_USER}(?P<host>{_NAME}|\[{_IPV6}\])(?::(?P<port>\d{{1,5}}))?/?",
)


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
    """The host and port after the user's aliases. Makes no connection."""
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
