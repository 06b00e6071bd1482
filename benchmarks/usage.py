"""What a running process has used, all its threads included, as Linux accounts for it."""

import os
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_memory_mib(pid: int) -> float:
    kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kib) / 1024
