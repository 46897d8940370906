"""The servers in containers, where a Docker engine answers.

They share the host's network and the test's folder. So they take the same settings as the local processes do, and
listen only on loopback.
"""

import os
import sys
import time
from contextlib import closing
from functools import cache

import docker
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from benchmarks.servers import PATIENCE_SECONDS


@cache
def has_docker():
    """Only an engine on this machine's own kernel can share its loopback."""
    if sys.platform != "linux" or not os.environ.get("DOCKER_HOST", "unix://").startswith("unix://"):
        return False
    try:
        with closing(docker.from_env(timeout=5)) as client:
            engine = client.info()
    except (docker.errors.DockerException, OSError):
        return False
    return "Desktop" not in engine["OperatingSystem"] and "name=rootless" not in engine["SecurityOptions"]


class Container:
    """A shell script in an image. It is started, found ready and killed as a local process is."""

    def __init__(self, image, script, ready, folder=None):
        self._image, self._script, self._ready, self._folder = image, script, ready, folder
        self._running = None

    @property
    def id(self):
        return self._running.get_wrapped_container().id

    def start(self):
        # The reaper would listen on every interface.
        testcontainers_config.ryuk_disabled = True
        own = {"user": f"{os.getuid()}:{os.getgid()}"} if self._folder else {}
        container = DockerContainer(self._image, network_mode="host", entrypoint=["sh", "-c", self._script], **own)
        if self._folder:
            container.with_volume_mapping(str(self._folder), str(self._folder), "rw")
            container.with_env("LOG_DIR", str(self._folder))
        self._running, deadline = container.start(), time.monotonic() + PATIENCE_SECONDS
        while self._ready not in (text := b"".join(container.get_logs()).decode(errors="replace")):
            assert time.monotonic() < deadline, text[-5000:]
            time.sleep(0.2)

    def kill(self):
        if self._running:
            self._running.stop(force=True)
            self._running = None
