"""Requests to one device's agent, which is started when needed and again when it is lost."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from soundstudy.agent.hardware import Hardware
from soundstudy.agent.protocol import Frame
from soundstudy.agent.store import content_digest
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.platforms.linux.replies import Missing, Versions, parse
from soundstudy.spec.platform import CheckStep

RECONNECT_WAITS_S = (0.2, 1, 2, 4, 8)
RESTARTS = 2
# For this long, a device that was given up on fails its other cells at once.
GIVEN_UP_S = 60
SEND_ROUNDS = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Facts:
    hardware: Hardware
    versions: Versions


class AgentError(StudyError):
    """The agent crashes or hangs every time."""


class StepError(UnavailableError):
    """A step of reaching the device failed. `may_pass` is whether waiting could mend it."""

    def __init__(self, step: str, finding: str, remedy: str, may_pass: bool = False) -> None:
        super().__init__(f"{finding.rstrip('.')}. {remedy}")
        self.step = CheckStep(step, False, finding, remedy)
        self.may_pass = may_pass


class Route(Protocol):
    label: str
    store_bytes: int | None  # None where files travel with each request

    def open(self, timeout_s: float) -> Link: ...

    def greet(self, link: Link, delegate: str | None) -> Generator[CheckStep, None, Facts]:
        """Starts the agent, step by step. Raises StepError."""

    def was_dropped(self, error: LinkError) -> bool:
        """Whether the connection failed, rather than the agent."""


class Session:
    def __init__(self, route: Route, timeout_s: float, delegate: str | None = None) -> None:
        self.route = route
        self.known_facts: Facts | None = None
        self._timeout_s, self._delegate = timeout_s, delegate
        self._link: Link | None = None
        self._closed = threading.Event()
        self._drops = 0  # since the last progress
        self._given_up_until, self._given_up_cause = -math.inf, ""

    @property
    def given_up(self) -> bool:
        return time.monotonic() < self._given_up_until

    def facts(self) -> Facts:
        if self.known_facts is None:
            self._persist(lambda link: Frame({}))
        assert self.known_facts
        return self.known_facts

    def ask(self, request: dict[str, Any]) -> Frame:
        return self._persist(lambda link: link.ask(Frame(request)))

    def run(self, request: dict[str, Any], files: dict[str, bytes]) -> Frame:
        if self.route.store_bytes is None:
            sizes = {name: len(data) for name, data in files.items()}
            frame = Frame(request | {"attached": sizes}, b"".join(files.values()))
            return self._persist(lambda link: link.ask(frame))
        stored = {name: content_digest(data) for name, data in files.items()}
        return self._persist(lambda link: self._send(link, request | {"stored": stored}, files))

    def steps(self) -> Iterator[CheckStep]:
        """Starts a new agent, once. Raises StepError or LinkError."""
        self.hang_up()
        link = self._link = self.route.open(self._timeout_s)
        try:
            self._refuse_if_closed()
            facts = yield from self.route.greet(link, self._delegate)
            if self.known_facts not in (None, facts):
                raise StepError(
                    "hardware", "the device or its software changed during the study", "Run again."
                )
        except BaseException:
            self.hang_up()
            raise
        self.known_facts = facts

    def hang_up(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def close(self) -> None:
        self._closed.set()
        self.hang_up()

    def _send(self, link: Link, request: dict[str, Any], files: dict[str, bytes]) -> Frame:
        for _ in range(SEND_ROUNDS):
            reply = link.ask(Frame(request))
            missing = parse(Missing, reply).missing
            if not missing:
                return reply
            for data in {data for name, data in files.items() if name in missing}:
                link.ask(Frame({"op": "put", "limit_bytes": self.route.store_bytes}, data))
                self._drops = 0
        raise StudyError(
            f"{self.route.label}: files vanish from its store before they can be used. "
            "If other studies share the device, raise `store_mib`."
        )

    def _persist(self, job: Callable[[Link], Frame]) -> Frame:
        if self.given_up:
            raise UnavailableError(self._given_up_cause)
        restarts = 0
        while True:
            try:
                reply = job(self._connected())
            except StepError as error:
                # A device that never answered is off or misnamed; one that did may come back.
                self._wait_to_reconnect(str(error), error.may_pass and bool(self.known_facts))
            except LinkError as error:
                self.hang_up()
                self._refuse_if_closed()
                if self.route.was_dropped(error):
                    cause = f"the connection was lost ({error.log or error})."
                    self._wait_to_reconnect(f"{cause} Run again to fill in its cells.", True)
                elif (restarts := restarts + 1) > RESTARTS:
                    last_words = f" Its last words: {error.log}" if error.log else ""
                    raise AgentError(
                        f"{self.route.label}: the agent {error}, in each of {restarts} attempts."
                        + last_words
                    ) from error
            except KeyboardInterrupt:
                self.hang_up()  # A reply may be on its way, which the next request would get.
                raise
            else:
                self._drops = 0
                return reply

    def _connected(self) -> Link:
        self._refuse_if_closed()
        if self._link is None:
            for _ in self.steps():
                pass
        link = self._link
        self._refuse_if_closed()
        assert link
        return link

    def _wait_to_reconnect(self, cause: str, worth_it: bool) -> None:
        self._refuse_if_closed()
        message = f"{self.route.label}: {cause}"
        if not worth_it or self._drops >= len(RECONNECT_WAITS_S):
            self._given_up_until, self._given_up_cause = time.monotonic() + GIVEN_UP_S, message
            raise UnavailableError(message) from None
        if self._drops == 0:
            _log.warning("%s: the connection was lost; trying again.", self.route.label)
        self._closed.wait(RECONNECT_WAITS_S[self._drops])
        self._drops += 1

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise UnavailableError(f"{self.route.label}: stopped.") from None


def start_runtime(link: Link, own_packages: bool, delegate: str | None, remedy: str) -> Versions:
    request = Frame({"op": "start", "own_packages": own_packages, "delegate": delegate})
    try:
        return parse(Versions, link.ask(request))
    except LinkError:
        raise
    except StudyError as error:
        raise StepError("runtime", str(error), remedy) from error


def runtime_step(versions: Versions) -> CheckStep:
    return CheckStep("runtime", True, f"{versions.runtime}, NumPy {versions.numpy}")
