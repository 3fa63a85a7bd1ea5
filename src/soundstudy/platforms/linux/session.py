"""Requests to one device's agent, which is started when needed and again when it is lost."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from soundstudy.agent.device import Hardware
from soundstudy.agent.protocol import (
    Message,
)
from soundstudy.agent.shared_files import content_digest
from soundstudy.errors import Cause, StudyError, UnavailableError, cause_of
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.spec.platform import CheckStep
from soundstudy.text import one_line

_Reply = TypeVar("_Reply")
RECONNECT_WAITS_S = (0.2, 1, 2, 4, 8)
RESTARTS = 2
# For this long, a device that was given up on fails its other cells at once.
GIVEN_UP_S = 60
SEND_ROUNDS = 5

_log = logging.getLogger(__name__)


class Reply(BaseModel):
    """The fields that a reply must have. It comes from another machine, so all are checked."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class HostPackages(Reply):
    installed: bool
    has_pip: bool


class Versions(Reply):
    runtime: str
    numpy: str


class Missing(Reply):
    missing: list[str] = []


class TimingReply(Reply):
    samples_ms: dict[str, Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1)]]
    ram_bytes: int
    metrics: dict[str, float]
    conditions: dict[str, str]
    notes: tuple[str, ...]


def parse(kind: type[_Reply], reply: Message) -> _Reply:
    try:
        return TypeAdapter(kind).validate_python(_cleaned(reply.header))
    except (ValidationError, RecursionError) as error:
        raise StudyError(f"the agent's reply is not a valid {kind.__name__}.") from error


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {one_line(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return one_line(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Facts:
    """What an agent says of its device when it starts."""

    hardware: Hardware
    versions: Versions


class AgentError(StudyError):
    """The agent crashes or hangs every time."""


class StepError(UnavailableError):
    """A step of reaching the device failed. `may_pass` is whether a later try might succeed."""

    def __init__(self, step: str, finding: str, remedy: str, may_pass: bool = False) -> None:
        super().__init__(Cause(finding, remedy))
        self.step = CheckStep(step, False, finding, remedy)
        self.may_pass = may_pass


class Route(Protocol):
    """A way to start an agent and to talk to it."""

    @property
    def label(self) -> str: ...

    @property
    def store_bytes(self) -> int | None:
        """The size of the device's store, or None where files travel with each request."""

    def open(self, timeout_s: float) -> Link: ...

    def greet(self, link: Link, delegate: str | None) -> Generator[CheckStep, None, Facts]:
        """Starts the agent, step by step. Raises StepError."""

    def was_dropped(self, error: LinkError) -> bool:
        """Tells whether it was the connection that failed, rather than the agent."""


class Session:
    """Keeps an agent running at the end of a route, and repeats a request that was lost."""

    def __init__(self, route: Route, timeout_s: float, delegate: str | None = None) -> None:
        self.route = route
        self.known_facts: Facts | None = None
        self._timeout_s, self._delegate = timeout_s, delegate
        self._link: Link | None = None
        self._closed = threading.Event()
        self._drops = 0  # since the last progress
        self._given_up_until = -math.inf
        self._given_up_cause = Cause("")

    @property
    def given_up(self) -> bool:
        return time.monotonic() < self._given_up_until

    def facts(self) -> Facts:
        if self.known_facts is None:
            self._with_retries(lambda link: Message({}))
        assert self.known_facts
        return self.known_facts

    def ask(self, request: dict[str, Any]) -> Message:
        return self._with_retries(lambda link: link.ask(Message(request)))

    def run(self, request: dict[str, Any], files: dict[str, bytes]) -> Message:
        """Sends a request that needs files: with it, or through the device's store."""
        if self.route.store_bytes is None:
            sizes = {name: len(data) for name, data in files.items()}
            message = Message(request | {"attached": sizes}, b"".join(files.values()))
            return self._with_retries(lambda link: link.ask(message))
        stored = {name: content_digest(data) for name, data in files.items()}
        return self._with_retries(
            lambda link: self._send(link, request | {"stored": stored}, files)
        )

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

    def _send(self, link: Link, request: dict[str, Any], files: dict[str, bytes]) -> Message:
        """Repeats the request, and puts in the store each file that the agent lacks."""
        for _ in range(SEND_ROUNDS):
            reply = link.ask(Message(request))
            missing = parse(Missing, reply).missing
            if not missing:
                return reply
            for data in {data for name, data in files.items() if name in missing}:
                link.ask(Message({"op": "put", "limit_bytes": self.route.store_bytes}, data))
                self._drops = 0
        raise StudyError(
            f"{self.route.label}: files vanish from its store before they can be used. "
            "If other studies share the device, raise `store_mib`."
        )

    def _with_retries(self, job: Callable[[Link], Message]) -> Message:
        if self.given_up:
            raise UnavailableError(self._given_up_cause)
        restarts = 0
        while True:
            try:
                reply = job(self._connected())
            except StepError as error:
                # A device that never answered is off or misnamed; one that did may come back.
                self._wait_to_reconnect(cause_of(error), error.may_pass and bool(self.known_facts))
            except LinkError as error:
                self.hang_up()
                self._refuse_if_closed()
                if self.route.was_dropped(error):
                    lost = f"the connection was lost ({error.log or error})"
                    self._wait_to_reconnect(Cause(lost, "Run again to fill in its cells."), True)
                    continue
                restarts += 1
                if restarts > RESTARTS:
                    what = f"{self.route.label}: the agent {error}, in each of {restarts} attempts."
                    last_words = f"Its last words: {error.log}" if error.log else ""
                    raise AgentError(Cause(what, detail=last_words)) from error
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

    def _wait_to_reconnect(self, cause: Cause, worth_it: bool) -> None:
        self._refuse_if_closed()
        cause = replace(cause, what=f"{self.route.label}: {cause.what}")
        if not worth_it or self._drops >= len(RECONNECT_WAITS_S):
            self._given_up_until = time.monotonic() + GIVEN_UP_S
            self._given_up_cause = cause
            raise UnavailableError(cause) from None
        if self._drops == 0:
            _log.warning("%s: the connection was lost; trying again.", self.route.label)
        self._closed.wait(RECONNECT_WAITS_S[self._drops])
        self._drops += 1

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise UnavailableError(f"{self.route.label}: stopped.") from None


def start_runtime(link: Link, own_packages: bool, delegate: str | None, remedy: str) -> Versions:
    request = Message({"op": "start", "own_packages": own_packages, "delegate": delegate})
    try:
        return parse(Versions, link.ask(request))
    except LinkError:
        raise
    except StudyError as error:
        raise StepError("runtime", str(error), remedy) from error


def runtime_step(versions: Versions) -> CheckStep:
    return CheckStep("runtime", True, f"{versions.runtime}, NumPy {versions.numpy}")
