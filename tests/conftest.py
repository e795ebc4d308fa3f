import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import bev
from bev.datasets.simulate import Simulation, simulate
from bev.datasets.simulated import observe
from bev.geometry.stock_rigs import ring_rig
from bev.io.pictures import write_picture
from bev.sim.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with Ctrl-C ignored, and some tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip(
            "needs the real data and the reference outputs in ../shared, which may not be redistributed"
        )
    return SHARED


@pytest.fixture(scope="session")
def original_checkpoint(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "seeded.pt"
    subprocess.run([sys.executable, shared / "reference/make_checkpoint.py", path], check=True)
    return path


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Two scenes in the nuScenes layout, long enough to plan in."""
    root = tmp_path_factory.mktemp("data") / "simulated"
    simulate(root, Simulation(scenes=2, frames=15, seed=77, depth=True))
    return root


@pytest.fixture(scope="session")
def sim():
    return bev.load("sim")


@pytest.fixture(scope="session")
def sighting():
    """One simulated frame and its truth."""
    return observe(World(3), ring_rig())


@pytest.fixture
def recording(tmp_path, sighting):
    """A folder for each camera, with frames 1, 2 and 10, and a rig file."""
    frame, folder = sighting[0], tmp_path / "my drive"
    frame.rig.save(folder / "rig.yaml")
    for name, image in frame.images.items():
        for number in (1, 2, 10):
            write_picture(folder / name / f"{number}.png", image)
    return folder


@pytest.fixture
def cli(capsys):
    """Runs `bev` in this process; returns its exit code, and its standard output or its error message."""
    from bev.cli import run

    def invoke(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            run([str(argument) for argument in arguments])
        code, output = stopped.value.code, capsys.readouterr().out
        return (1, code) if isinstance(code, str) else (code or 0, output)

    return invoke
