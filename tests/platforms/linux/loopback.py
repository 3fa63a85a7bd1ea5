"""A private OpenSSH server on 127.0.0.1, behind a relay that can count and cut what passes."""

import getpass
import socket
import subprocess
import threading
from contextlib import suppress

LOOPBACK = "127.0.0.1"


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


class LoopbackHost:
    """`folder`/bin/ssh is the real client, with a configuration in which this is `device`."""

    def __init__(self, folder, keys, ssh, sshd):
        self.folder, self.home = folder, folder / "home"
        self.sent_bytes = self.connections = 0
        self.cut_at_bytes = None
        self.refusing = False
        self.environment = {"HOME": self.home, "PATH": f"{folder}/device-bin:/usr/bin:/bin"}
        self.options = []
        self._keys, self._sshd, self._servers, self._sockets = keys, sshd, [], []
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.uri = f"ssh://{getpass.getuser()}@{LOOPBACK}:{self.port}"
        for name in ("home", "bin", "device-bin"):
            (folder / name).mkdir()
        self.trust("host")
        (folder / "ssh_config").write_text(
            f"Host device\n HostName {LOOPBACK}\n Port {self.port}\n"
            f"Host *\n IdentityFile {keys}/user\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" UserKnownHostsFile {folder}/known_hosts\n GlobalKnownHostsFile /dev/null\n"
            " KexAlgorithms curve25519-sha256\n"
        )
        write_script(folder / "bin/ssh", f'exec {ssh} -F {folder}/ssh_config "$@"')
        self.authorised = keys / "user.pub"
        threading.Thread(target=self._accept, daemon=True).start()

    def trust(self, key):
        entry = f"[{LOOPBACK}]:{self.port} {(self._keys / f'{key}.pub').read_text()}"
        (self.folder / "known_hosts").write_text(entry)

    def cut(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def stop(self):
        with suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for server in self._servers:
            server.wait(30)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                if self.refusing:
                    client.close()
                    continue
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server = self._serve()
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _serve(self):
        variables = " ".join(f"{name}={value}" for name, value in self.environment.items())
        options = [
            f"HostKey={self._keys}/host",
            f"AuthorizedKeysFile={self.authorised}",
            f"SetEnv={variables}",
            *("StrictModes=no", "PermitUserRC=no", "AuthenticationMethods=publickey"),
            *("IgnoreUserKnownHosts=yes", *self.options),
        ]
        command = [self._sshd, "-i", "-f", "/dev/null", "-E", self.folder / "sshd.log"]
        near, far = socket.socketpair()
        with far:
            command += [f"-o{option}" for option in options]
            self._servers.append(subprocess.Popen(command, stdin=far, stdout=far))
        return near

    def _relay(self, source, sink, counted):
        with suppress(OSError):
            while data := source.recv(2**16):
                self.sent_bytes += len(data) * counted
                if self.cut_at_bytes and self.sent_bytes > self.cut_at_bytes:
                    self.cut_at_bytes = None
                    self.cut()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
