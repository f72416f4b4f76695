"""Hosts in Linux namespaces, on a bridge that has no route to anything else.

The namespaces have no names. Each lives as long as its PID 1, which exits when the test process
closes its pipe or dies. The kernel then kills the host's processes and frees its files.
"""

import contextlib
import ipaddress
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
SUBNET = ipaddress.ip_network("10.77.0.0/24")
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
ISOLATION_FLAGS = ("--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc")
WAIT_FOR_EOF = "echo ready; read -r line"
# The arguments are the hostname, and the directories of programs, which /tmp must not hide.
HOST_SETUP_SCRIPT = f"""
set -e
echo "$1" >/proc/sys/kernel/hostname || hostname "$1"
shift
findmnt --list --noheadings --output TARGET | while read -r target; do
  case $target in /proc* | /sys*) ;; *) mount -o remount,bind,ro "$target" || [ "$target" != / ]
  esac
done
mount -t tmpfs private /mnt
mount -t tmpfs private /dev/shm
mkdir /mnt/home /mnt/work /mnt/tmp
for directory; do
  case $directory in /tmp/*) mkdir -p "/mnt$directory"; mount --rbind "$directory" "/mnt$directory"
  esac
done
mount --rbind /mnt/tmp /tmp
ip link set lo up
{WAIT_FOR_EOF}
"""


def run_checked(*command):
    environment = {"PATH": SEARCH_PATH}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, f"{command}: {process.stderr}"


def join_namespaces(pid, *flags):
    """Return the prefix of a command that runs in the namespaces `flags` of the process `pid`."""
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *flags]


class Host:
    """A machine with its own network, processes and writable directories.

    Attributes:
        disk: The host's /mnt as the test sees it, with `home`, `tmp` and `work` in it.
    """

    def __init__(self, network, name, address, pid):
        self.name, self.address = name, address
        self.disk = Path(f"/proc/{pid}/root/mnt")
        self._network = network
        self._prefix = [
            *join_namespaces(pid, "--net", "--mount", "--uts", "--ipc"),
            f"--pid=/proc/{pid}/ns/pid_for_children",
            *("env", "--chdir=/mnt/work", "HOME=/mnt/home", "TMPDIR=/tmp"),
        ]
        self.log_path = network.log_directory / f"{name}.log"
        self.log_path.touch()
        self.process = None

    def start_process(self, *command, **variables):
        """Start the host's one program. Its output is appended to `log_path`."""
        assert not self.is_running()
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*self._prefix, *map(str, command)],
                env={"PATH": SEARCH_PATH, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def kill_process(self):
        if self.is_running():
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def run_command(self, *command):
        """Run `command` beside the host's program, and return the completed process."""
        arguments = [*self._prefix, *map(str, command)]
        return subprocess.run(arguments, capture_output=True, text=True, env={"PATH": SEARCH_PATH})

    def read_log(self):
        return self.log_path.read_text(errors="replace")

    def disconnect(self):
        """Drop the host's packets silently, in both directions."""
        self._network.run_ip("link", "set", self.name, "nomaster")

    def connect(self):
        self._network.run_ip("link", "set", self.name, "master", "bridge0", "up")


class Network:
    """A bridge in its own user and network namespace, and the hosts that are attached to it."""

    def __init__(self, cleanup, log_directory):
        self.log_directory, self.hosts = log_directory, []
        self._cleanup = cleanup
        self._pid = self._hold_namespaces(
            "unshare", "--user", "--map-root-user", "--net", "sh", "-c", WAIT_FOR_EOF
        )
        self.run_ip("link", "add", "bridge0", "up", "type", "bridge")

    def add_host(self, name, program_directory=sys.prefix):
        directories = (sys.prefix, sys.base_prefix, REPOSITORY_ROOT, program_directory)
        pid = self._hold_namespaces(
            *join_namespaces(self._pid, "--net"),
            *("unshare", *ISOLATION_FLAGS, "sh", "-c", HOST_SETUP_SCRIPT, "sh", name),
            *directories,
        )
        host = Host(self, name, str(SUBNET[len(self.hosts) + 1]), pid)
        self._cleanup.callback(host.kill_process)
        self.hosts.append(host)
        self.run_ip("link", "add", name, "type", "veth", "peer", "eth0", "netns", str(pid))
        host_ip = (*join_namespaces(pid, "--net"), "ip")
        run_checked(*host_ip, "address", "add", f"{host.address}/{SUBNET.prefixlen}", "dev", "eth0")
        run_checked(*host_ip, "link", "set", "eth0", "up")
        host.connect()
        return host

    def run_ip(self, *arguments):
        run_checked(*join_namespaces(self._pid, "--net"), "ip", *arguments)

    def _hold_namespaces(self, *command):
        """Start a process that keeps its namespaces alive, and return its PID once it is ready."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, env={"PATH": SEARCH_PATH}, text=True, **pipes)
        self._cleanup.enter_context(process)
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        return process.pid


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    if not all(shutil.which(name, path=SEARCH_PATH) for name in ("ip", "nsenter", "unshare")):
        pytest.skip("needs iproute2 and util-linux")
    probe = subprocess.run(
        ["unshare", "--map-root-user", *ISOLATION_FLAGS, "ip", "link", "add", "type", "veth"],
        capture_output=True,
        text=True,
        env={"PATH": SEARCH_PATH},
    )
    if probe.returncode:
        pytest.skip(f"namespaces cannot be created: {probe.stderr}")
    with contextlib.ExitStack() as cleanup:
        yield Network(cleanup, tmp_path_factory.mktemp("host-logs"))


@pytest.fixture(scope="session")
def seaweedfs_path():
    path = shutil.which("weed", path=f"{REPOSITORY_ROOT}/.envs/seaweedfs/bin:{SEARCH_PATH}")
    return Path(path).resolve() if path else pytest.skip("SeaweedFS is not installed")
