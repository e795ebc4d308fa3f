"""What a training run may replace, and what it may resume."""

import pytest
import torch
import yaml
from torch import nn

import bev
from bev.io.metadata import stamp
from bev.io.outputs import Output
from bev.io.weights import read_weights, save_weights
from bev.liftsplat.config import Config, load_config
from bev.training.run import Run

METADATA = stamp("liftsplat", "nothing")
NETWORK = nn.Linear(1, 1)


def saved(folder, config=None, **options):
    run = Run(folder, **options)
    run.keep_if_best(NETWORK, METADATA, 0.9)
    run.save(NETWORK, METADATA, config or Config(), {"step": 1})
    run.write_scores({"steps": 1, "iou": {}})
    run.close()


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def log(folder, name):
    (folder / "tensorboard").mkdir(exist_ok=True)
    (folder / "tensorboard" / f"events.out.tfevents.{name}").touch()


def test_the_earlier_run_stays_until_the_new_one_saves(tmp_path):
    saved(tmp_path)
    log(tmp_path, "old")
    (tmp_path / "notes.txt").touch()
    before = contents(tmp_path)

    run = Run(tmp_path, overwrite=True)
    run.begin(Config())
    log(tmp_path, "failed")
    run.keep_if_best(NETWORK, METADATA, 0.1)
    run.close()
    assert contents(tmp_path) == before

    run = Run(tmp_path, overwrite=True)
    log(tmp_path, "new")
    run.keep_if_best(NETWORK, METADATA, 0.1)
    run.save(NETWORK, METADATA, Config(), {"step": 1})
    run.close()
    gone = {"scores.json", "tensorboard/events.out.tfevents.old"}
    assert set(contents(tmp_path)) == set(before) - gone | {"tensorboard/events.out.tfevents.new"}
    assert read_weights(run.best)[1]["score"] == "0.1"


@pytest.mark.parametrize("resume", [False, True])
def test_lone_best_weights_are_an_earlier_run(tmp_path, resume):
    save_weights(tmp_path / "best.safetensors", NETWORK, METADATA)
    with pytest.raises(bev.InputError, match=r"best\.safetensors exists.*--overwrite"):
        Run(tmp_path, resume=resume)
    assert list(contents(tmp_path)) == ["best.safetensors"]


@pytest.mark.parametrize(
    "name", ["model.safetensors", "best.safetensors", "config.yaml", "resume.pt", "scores.json"]
)
def test_a_file_of_another_tool_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("seed: 3")
    with pytest.raises(bev.InputError, match=f"{name} is in the way"):
        Run(tmp_path, overwrite=True)


@pytest.mark.parametrize("name", ["model.safetensors", "best.safetensors", "config.yaml"])
def test_a_run_does_not_replace_what_it_starts_from(tmp_path, name):
    saved(tmp_path)
    with pytest.raises(bev.InputError, match="is an input"):
        Run(tmp_path, output=Output(tmp_path / name, overwrite=True))


def test_a_run_resumes_from_its_own_config_and_leaves_it_alone(tmp_path):
    saved(tmp_path)
    path = tmp_path / "config.yaml"
    path.write_text(text := f"# mine\n{path.read_text()}")
    saved(tmp_path, resume=True, output=Output(path))
    assert path.read_text() == text


def test_a_folder_holds_one_run_at_a_time(tmp_path):
    with Output() as output:
        first = Run(tmp_path, output=output)
        with pytest.raises(bev.InputError, match="another run"):
            Run(tmp_path, overwrite=True)
        first.save(NETWORK, METADATA, Config(), {"step": 1})
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "config.yaml",
        "model.safetensors",
        "resume.pt",
    ]


def test_resuming_names_the_keys_that_would_alter_the_result(tmp_path):
    saved(tmp_path)
    free = ["train.workers=3", "train.device=cpu", "train.save_minutes=1"]
    assert Run(tmp_path, resume=True).begin(load_config("fast", free))["step"] == 1
    with pytest.raises(
        bev.InputError, match=r": seed was 0 and is now 2; train\.steps was 20000 and is now 5\. "
    ):
        Run(tmp_path, resume=True).begin(load_config("fast", [*free, "seed=2", "train.steps=5"]))


def test_a_run_of_format_version_1_resumes_as_it_began(tmp_path):
    preset = load_config("lss")
    saved(tmp_path, preset)
    state = torch.load(tmp_path / "resume.pt")
    stored = yaml.safe_load(state["config"])
    del stored["class_table"], stored["model"]["padding"], stored["data"]["allow_overlap"]
    torch.save(state | {"config": yaml.safe_dump(stored)}, tmp_path / "resume.pt")
    run = Run(tmp_path, resume=True)
    config = run.continued(preset)
    assert (preset.model.padding, config.model.padding) == ("symmetric", "same")
    assert run.stored_config(Config) == config and run.begin(config)["step"] == 1
