"""Each peer has its own environment, made on first use from the Python that runs us."""

import platform
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".venv-peers" / platform.python_version()
PACKAGES = {
    "fastapi": ["fastapi", "uvicorn[standard]", "orjson", "httpx"],
    "mosec": ["mosec==0.9.8", "orjson"],
    "openpi": ["openpi-client==0.1.2", "typing-extensions", "uvloop"],
    "triton": ["nvidia-pytriton==0.7.0"],
}


def python(peer: str) -> Path:
    """The interpreter that has this peer, and the onnxruntime that actline runs."""
    if peer == "actline":
        return Path(sys.executable)
    home = CACHE / peer
    interpreter, record = home / "bin/python", home / "installed.txt"
    packages = [*PACKAGES[peer], f"onnxruntime=={version('onnxruntime')}"]
    if not record.exists() or record.read_text().split() != packages:
        print(f"Installing {peer} in {home}", file=sys.stderr)
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *packages], check=True)
        record.write_text("\n".join(packages))
    return interpreter
