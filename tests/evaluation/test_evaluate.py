import json

import numpy as np


def test_saved_predictions_score_as_the_model_does(few, cli, tmp_path):
    assert (
        cli("predict", "sim", few, "--split", "my_val", "--out", tmp_path, "--no-pictures")[0] == 0
    )
    live, saved = (
        json.loads(cli("eval", weights, "--data", few, "--json")[1])
        for weights in ("sim", tmp_path)
    )
    assert all(live[key] == saved[key] for key in live if key != "trained_on")
    assert live["by_condition"] == {"night": live["iou"], "rain": live["iou"]}
    assert (
        live["by_distance"]["0 to 10 m"]["exact"]["drivable"]
        > live["by_distance"]["over 40 m"]["exact"]["drivable"]
    )
    next(tmp_path.glob("*.npz")).unlink()
    assert "no such file" in cli("eval", tmp_path, "--data", few)[1]


def test_the_labels_score_perfectly_and_logits_are_refused(few, cli, tmp_path):
    assert cli("labels", few, "--protocol", "lss", "--out", path := tmp_path / "labels.npz")[0] == 0
    scores = json.loads(cli("eval", path, "--data", few, "--json")[1])["iou"]
    assert set(scores["lss"].values()) == {1} and scores["exact"]["vehicle"] < 0.9
    with np.load(path) as stored:
        np.savez(
            tmp_path / "logits.npz", token=stored["token"], vehicle=stored["vehicle"] * 8.0 - 4
        )
    assert "sigmoid" in cli("eval", tmp_path / "logits.npz", "--data", few)[1]


def test_the_papers_experiments(few, cli, tmp_path):
    def vehicles(name, weights="sim", *more):
        scores = json.loads(
            cli("experiment", name, weights, "--data", few, *more, "--out", tmp_path, "--json")[1]
        )["iou"]
        assert (tmp_path / f"{name}.png").exists()
        return {case: each["exact"]["vehicle"] for case, each in scores.items()}

    dropped, noisy = vehicles("drop"), vehicles("noise")
    assert (
        len(dropped) == 7
        and dropped["no CAM_FRONT"]
        < dropped["all cameras"]
        == noisy["0 degrees"]
        > 1.2 * noisy["4 degrees"]
    )
    assert list(vehicles("transfer", "sim", "--data", few).values()) == [dropped["all cameras"]] * 2
    assert "data.cameras" in cli("experiment", "added", "sim", "--data", few, "--out", tmp_path)[1]
    recipe = "train.steps=0 data.val_split=none model.depth=4,58 model.bins=55 data.cameras=CAM_FRONT,CAM_FRONT_LEFT".split()
    assert (
        cli("train", "fast", "--data", few, "--out", tmp_path / "run", "--weights", "sim", *recipe)[
            0
        ]
        == 0
    )
    added = vehicles("added", tmp_path / "run")
    assert len(added) == 6 and added["as trained"] < added["with CAM_BACK"] < added["all cameras"]
