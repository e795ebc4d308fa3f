import json
import shutil

import pytest


@pytest.fixture(scope="session")
def few(simulated, tmp_path_factory):
    """A validation scene of three frames, on a rainy night, with a name that is markup."""
    root = tmp_path_factory.mktemp("few") / "data"
    shutil.copytree(simulated, root, ignore=shutil.ignore_patterns("depth"))
    tables = root / "v1.0-trainval"
    scenes = json.loads((tables / "scene.json").read_text())
    samples = json.loads((tables / "sample.json").read_text())
    scenes.append(
        {**scenes[0], "token": "new", "name": "<b>$x$</b>", "description": "Night, rain, no train"}
    )
    for sample in samples[:3]:
        sample["scene_token"] = "new"
    changed = {"scene": scenes, "sample": samples, "splits": {"my_val": ["<b>$x$</b>"]}}
    for name, rows in changed.items():
        (tables / f"{name}.json").write_text(json.dumps(rows))
    return root
