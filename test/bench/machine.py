"""Describes what a run was made on."""

import os
import re
import subprocess
from pathlib import Path

from launch import Launcher
from stage import Stages


def output_of(launcher: Launcher, command: str) -> str:
    """Empty if the command fails."""
    folder, environment = Path(__file__).parent, launcher.environment()
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    ).stdout


def versions(launcher: Launcher) -> str:
    libraries = launcher.prefix / "lib" if launcher.prefix else "/usr/lib/*"
    questions = {
        "Open MPI": ("mpirun --version", r"\) (\S+)"),
        "UCX": ("ucx_info -v || dpkg-query -W libucx0", r"(\d+\.\d+\.\d+)"),
        "rdma-core": (f"ls {libraries}/libmlx5.so.1.*", r"so\.1\.\d+\.(\d+)"),
    }
    answers = {
        name: re.search(pattern, output_of(launcher, command))
        for name, (command, pattern) in questions.items()
    }
    return ", ".join(f"{name} {found[1] if found else '?'}" for name, found in answers.items())


def describe(stages: Stages) -> dict[str, str]:
    launcher = stages.system.launcher
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    device = "softib's own verbs; for the host's work, softib's ConnectX-6 below the real libmlx5"
    if launcher.hosts:
        names = output_of(launcher, "ls /sys/class/infiniband").split()
        device = f"the adapters of {' and '.join(launcher.hosts)} ({', '.join(names)})"
    return {
        "Machine": f"{cores} cores of {processor[1] if processor else os.uname().machine}",
        "Device": device,
        "btl-verbs": output_of(launcher, "git describe --always --dirty").strip() or "a release",
        "The system's": versions(launcher),
        "The newest": versions(stages.newest.launcher) if stages.newest else "none",
        "The newest, for the lean PML": (
            versions(stages.for_lean.launcher) if stages.for_lean else "none"
        ),
    }
