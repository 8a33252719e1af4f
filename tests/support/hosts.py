"""Test hosts in namespaces of their own, joined by a bridge, with Slurm or Open MPI to start programs on them.

This changes the network, the host name and /etc/hosts, so it runs only inside what `make test-cluster` isolates.
"""

import contextlib
import itertools
import os
import signal
import subprocess
from pathlib import Path

from support.scripts import write_script
from support.service import eventually, is_running

HEAD = "10.77.0.1"
ADDRESSES = {"node1": "10.77.0.11", "node2": "10.77.0.12"}
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n/spool
SlurmdPidFile={folder}/%n/slurmd.pid
SlurmdLogFile={folder}/%n/slurmd.log
TmpFS={folder}/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
link_numbers = itertools.count()


def run(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def is_isolated():
    return "default" not in run("ip", "route") and os.getppid() == 1


def become_head(folder):
    names = folder / "hosts"
    entries = {"localhost": "127.0.0.1", "head": HEAD, **ADDRESSES}
    names.write_text("".join(f"{address} {name}\n" for name, address in entries.items()))
    run("mount", "--bind", names, "/etc/hosts")
    run("hostname", "head")
    # Without a hardware address of its own it borrows a cable's, and the head would still hear that one unplugged.
    switch = "link add switch address 02:00:00:00:01:00 type bridge"
    setup = ["link set lo up", switch, f"addr add {HEAD}/24 dev switch", "link set switch up"]
    run("ip", "-batch", "-", input="\n".join(setup))


class Host:
    def __init__(self, name, folder):
        self.name, self.cable = name, f"cable{next(link_numbers)}"
        (folder / name).mkdir()
        holder = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name}; echo; exec sleep infinity"]
        self.holder = subprocess.Popen(holder, stdout=subprocess.PIPE)
        with self.holder.stdout as ready:
            ready.readline()
        self.network = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        self.enter = ["nsenter", "--net", "--uts", "--target", str(self.holder.pid), "env", f"TMPDIR={folder / name}"]
        # The same hardware address each time, so that what the head remembers of an earlier test stays true.
        peer = ["peer", "name", "eth0", "address", f"02:00:00:00:00:0{name[-1]}", "netns", self.holder.pid]
        run("ip", "link", "add", self.cable, "up", "master", "switch", "type", "veth", *peer)
        setup = ["link set lo up", f"addr add {ADDRESSES[name]}/24 dev eth0", "link set eth0 up"]
        run(*self.enter, "ip", "-batch", "-", input="\n".join(setup))

    def processes(self):
        """Names by id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(entry / "ns/net") == self.network and is_running(entry.name):
                    found[int(entry.name)] = (entry / "comm").read_text().strip()
        return found

    def unplug(self):
        """Packets then vanish. A killed host's cable may have gone with its namespace."""
        subprocess.run(["ip", "link", "set", self.cable, "nomaster", "arp", "off"], stderr=subprocess.DEVNULL)

    def kill(self):
        """All at once, so that none can tell of another's end."""
        while doomed := self.processes():
            for how, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), doomed):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, how)
        self.holder.wait()


class Cluster:
    """`flags` and `env` are for a Lockstep server on the head."""

    def __init__(self, launcher, folder):
        self.launcher, self.folder, self.daemons = launcher, folder, []
        self.hosts = {name: Host(name, folder) for name in ADDRESSES}
        self.flags = ["--launcher", launcher, "--cluster-address", HEAD, "--database-dir", folder / "database"]
        self.env = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_mpi_yield_when_idle": "1"}

    def start(self):
        (self.start_slurm if self.launcher == "slurm" else self.prepare_mpirun)()

    def prepare_mpirun(self):
        cases = "".join(f'{name}) exec {" ".join(host.enter)} sh -c "$*";;\n' for name, host in self.hosts.items())
        remote_shell = write_script(self.folder / "enter-host", f'host=$1\nshift\ncase "$host" in\n{cases}esac')
        (self.folder / "hostfile").write_text("# the test hosts\nnode1 slots=1\n\nnode2\n")
        self.flags += ["--hostfile", self.folder / "hostfile", "--launcher-arg=--allow-run-as-root"]
        self.env |= {"OMPI_MCA_plm_rsh_agent": str(remote_shell), "OMPI_MCA_plm_rsh_no_tree_spawn": "1"}

    def daemon(self, *words):
        with (self.folder / "daemons.log").open("ab") as log:
            self.daemons.append(subprocess.Popen(words, env={**os.environ, **self.env}, stdout=log, stderr=log))

    def slurm(self, *words):
        return run(*words, env={**os.environ, **self.env})

    def start_slurm(self):
        folder = self.folder
        (folder / "slurm.conf").write_text(SLURM_CONF.format(head=HEAD, folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        self.flags += ["--launcher-arg=--overcommit"]
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        eventually((folder / "munge.socket").exists, "munged")
        self.daemon("slurmctld", "-D")
        for name, host in self.hosts.items():
            self.daemon(*host.enter, "slurmd", "-D", "-N", name)
        eventually(lambda: self.slurm("sinfo", "--noheader", "--format=%D %t") == "2 idle\n", "Slurm's nodes")

    def job_processes(self):
        """Whatever runs on the hosts beside their own daemons."""
        own = {daemon.pid for daemon in self.daemons} | {host.holder.pid for host in self.hosts.values()}
        return [name for host in self.hosts.values() for pid, name in host.processes().items() if pid not in own]

    def close(self):
        for host in self.hosts.values():
            host.unplug()
            host.kill()
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
