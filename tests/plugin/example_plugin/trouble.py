"""The same family and runner, misbehaving when files in $TROUBLE ask them to."""

import errno
import os
import signal
import time
from pathlib import Path

from example_plugin.family import Centroid
from example_plugin.runner import InProcessPlatform, InProcessRunner
from soundstudy.errors import StudyError, UnavailableError
from soundstudy.records.measurement import Device


def _asked(what):
    return Path(os.environ["TROUBLE"], what).exists()


def _note(what):
    with Path(os.environ["TROUBLE"], "diary").open("a") as diary:
        diary.write(f"{what} {os.getpid()}\n")


class TroubledCentroid(Centroid):
    def train(self, data, seed, folder, advance):
        _note("training")
        print("noise on standard output")
        while _asked(f"hang-{self.name}"):
            _note("hanging")
            time.sleep(0.1)
        if _asked(f"crash-{self.name}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if _asked(f"diverge-{self.name}"):
            raise StudyError("The loss became NaN.")
        history = super().train(data, seed, folder, advance)
        if _asked(f"fill-disk-{self.name}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        _note("trained")
        return history


class TroubledPlatform(InProcessPlatform):
    def open(self):
        return TroubledRunner(self.name)

    @property
    def attached_device(self):
        return self.name


class TroubledRunner(InProcessRunner):
    def __init__(self, name):
        self.name = name

    def identify(self):
        return Device(self.name, {"cable": self.name})

    def score(self, bundle, windows):
        _note("scoring")
        while _asked(f"hang-{self.name}"):
            time.sleep(0.1)
        if _asked("unplug"):
            raise UnavailableError("The cable is out.")
        return super().score(bundle, windows)

    def time(self, bundle, windows):
        _note("timing")
        return super().time(bundle, windows)
