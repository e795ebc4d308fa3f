"""Run the main job with the lowest version of each library that setup.cfg allows.

It installs them into an environment of their own in --work, which takes several GB.
"""

import argparse
import configparser
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
_QUICK = "train.steps=2 train.batch_size=1"
MAIN_JOB = (
    "--help",
    "train --help",
    "simulate towns --scenes 2 --frames 14",
    "check towns --out check.jpg",
    f"train fast --data towns --out run {_QUICK}",
    f"train fast --data towns --out run {_QUICK} --resume",
    f"train lss --data towns --out paper {_QUICK} data.val_split=none",
    "eval run/model.safetensors --data towns --report report.html",
    "predict sim towns --out maps --video maps/drive.mp4",
    "plan {map} --speed 8 --picture plan.png --nav2 nav2.yaml",
    "export run/model.safetensors --out model.onnx",
    "export sim --out int8.onnx --int8",
    "eval int8.onnx --data towns",
)


def floors() -> list[str]:
    """Each requirement, pinned to its lower bound."""
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg")
    requirements = setup["options"]["install_requires"].split()
    unbounded = [requirement for requirement in requirements if ">=" not in requirement]
    if unbounded:
        sys.exit(f"setup.cfg gives no lowest version of {', '.join(unbounded)}")
    return [_pinned(requirement) for requirement in requirements]


def _pinned(requirement: str) -> str:
    pinned = requirement.replace(">=", "==")
    # OpenCV's wheels have a fourth number, and it is never 0.
    return f"{pinned}.0.*" if requirement.startswith("opencv") else pinned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=PROJECT / ".floors")
    environment = parser.parse_args().work.resolve()
    python = environment / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--editable", PROJECT, *floors()], check=True
    )
    with tempfile.TemporaryDirectory() as folder:
        for line in MAIN_JOB:
            first_map = min(Path(folder).glob("maps/*.npz"), default="")
            command = line.format(map=first_map)
            done = subprocess.run(
                [python, "-m", "bev", *shlex.split(command)],
                cwd=folder,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                sys.exit(f"{done.stderr}\nfailed: bev {command}")
            print(f"passed: bev {command}", flush=True)


if __name__ == "__main__":
    main()
