"""Which files need PyTorch, and what the library leaves as it was. import-linter holds the rules."""

import subprocess
import sys

import bev


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loaded_after(code):
    return set(run(f"import sys\n{code}\nprint(*sys.modules)").split())


def test_what_a_board_runs_imports_nothing_that_it_lacks():
    modules = "liftsplat.onnx_engine liftsplat.predict liftsplat.bench evaluation.evaluate planning flow stereo"
    imports = "".join(f"import bev.{name}\n" for name in modules.split())
    assert not {"torch", "scipy", "matplotlib"} & loaded_after(f"{imports}from bev import *")


def test_help_imports_nothing_heavy():
    assert not {"torch", "numpy", "cv2"} & loaded_after("import bev.cli")


def test_the_version(cli):
    assert cli("--version") == (0, f"bev {bev.__version__}\n")


HOST = """
import ctypes, logging, os, random, signal, sys, warnings
import cv2, lightning, numpy as np, onnxruntime.quantization, onnxscript, timm, torch, torch.onnx
import bev

logging.disable(logging.DEBUG)
def state():
    loggers = logging.root.manager.loggerDict.items()
    return dict(
        torch=torch.get_rng_state().tolist(), numpy=np.random.get_state()[1].tolist(), random=random.getstate(),
        levels={name: each.level for name, each in loggers if name in known and getattr(each, "level", 0)},
        disabled=logging.root.manager.disable, root=list(logging.root.handlers),
        threads=(torch.get_num_threads(), cv2.getNumThreads()), gradients=torch.is_grad_enabled(),
        signals=[signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        seeds=[name for name in os.environ if "SEED" in name],
    )
def tuned(*_):
    raise AssertionError("the allocator was tuned")
bev.memory = __import__("bev.memory").memory
bev.memory.ctypes = type("", (), {"CDLL": tuned})
known = set(logging.root.manager.loggerDict)
before = state()
options = "train.steps=1 train.batch_size=1 image.size=64,32 grid.x=-8,8 grid.y=-8,8 model.pretrained=false"
run = bev.train("fast", DATA, OUT + "/run", [*options.split(), "model.backbone=test_resnet", "loss.plan=0"])
bev.export_model(run.weights, OUT + "/model.onnx")
bev.load("sim")
after = state()
print(*(name for name in before if before[name] != after[name]), end="")
"""


def test_the_library_changes_nothing_global_in_its_host(simulated, tmp_path):
    assert run(f"DATA, OUT = {str(simulated)!r}, {str(tmp_path)!r}\n{HOST}") == ""
