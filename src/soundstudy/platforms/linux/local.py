"""This computer, through an agent in a subprocess."""

import sys
from collections.abc import Generator
from importlib.metadata import version

from soundstudy.agent.hardware import Hardware, describe_hardware
from soundstudy.agent.protocol import Frame
from soundstudy.platforms.linux.link import Link, LinkError
from soundstudy.platforms.linux.replies import Versions, parse
from soundstudy.platforms.linux.runner import AgentRunner
from soundstudy.platforms.linux.session import Facts, Session, runtime_step, start_runtime
from soundstudy.platforms.linux.settings import LocalPlatform
from soundstudy.records.measurement import Device
from soundstudy.spec.platform import CheckStep


class LocalRoute:
    label = "this computer"
    store_bytes: int | None = None

    def open(self, timeout_s: float) -> Link:
        # -P: the user's own files in the current folder shadow no module.
        return Link([sys.executable, "-P", "-m", "soundstudy.agent.main"], timeout_s)

    def was_dropped(self, error: LinkError) -> bool:
        return False

    def greet(self, link: Link, delegate: str | None) -> Generator[CheckStep, None, Facts]:
        hardware = parse(Hardware, link.ask(Frame({"op": "hardware"})))
        yield CheckStep("Python", True, f"{sys.executable} is Python {hardware.python}")
        yield CheckStep("hardware", True, f"{hardware.description}; {hardware.system}")
        versions = start_runtime(link, False, delegate, "Install soundstudy again.")
        yield runtime_step(versions)
        return Facts(hardware, versions)


class LocalRunner(AgentRunner):
    def __init__(self, settings: LocalPlatform) -> None:
        super().__init__(settings, Session(LocalRoute(), settings.timeout_s))
        # Scoring runs in one worker per core already, and threads do not change the scores.
        self._scoring_threads = 1

    def identify(self) -> Device:
        """Starts no agent, since a study whose results are all cached asks too."""
        runtime = f"ai-edge-litert {version('ai-edge-litert')}"
        versions = Versions(runtime=runtime, numpy=version("numpy"))
        return self._device(Facts(describe_hardware(), versions))
