"""Install the conda-forge packages listed in a file into a prefix, without conda."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


def read_specs(path: Path) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [line for line in lines if line]


async def install_specs(specs: list[str], prefix: Path) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_specs(read_specs(Path(sys.argv[1])), Path(sys.argv[2])))
    # rattler's threads may still call into Python while it shuts down, which crashes it on a busy machine.
    os._exit(0)
