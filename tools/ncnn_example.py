"""Run `bev export --out MODEL.ncnn` on a board that has only ncnn, NumPy and OpenCV.

python3 ncnn_example.py MODEL.ncnn OUT.npz front=front.jpg back=back.jpg

OUT.npz is a map like those of `bev predict`. This file stands alone, so it repeats in short what
bev does in liftsplat/columns.py and calibration/health.py, where the reasons are given; a test
holds the two to the same answers.
"""

import json
import sys

import cv2
import ncnn
import numpy as np

DARK = 40
WHITE = 235
LEAST_CONTRAST = 1.05
BLOTCH_CONTRAST = 3.0
LEAST_NIGHT_STEP = 0.2
MOST_NOISE = 6.0
NOISE_RATIO = 2.0
REPEAT_TOLERANCE = 0.2
LEAST_CHANGE = 1.2
CHANGE_PER_LEVEL = 2.0
EXACT_REPEATS = 3


def thumbnail(image: np.ndarray) -> tuple[np.ndarray, float]:
    """12 x 24 block means of the picture's middle, and their contrast: 0 if black or blinded."""
    height, width = image.shape[:2]
    grey = cv2.cvtColor(
        image[height // 6 : height - height // 6, width // 8 : width - width // 8],
        cv2.COLOR_RGB2GRAY,
    )
    whole = grey[: len(grey) // 12 * 12, : grey.shape[1] // 24 * 24]
    blocks = cv2.resize(whole.astype(np.float32), (24, 12), interpolation=cv2.INTER_AREA)
    darkest, quartile, median, brightest = np.percentile(
        cv2.medianBlur(blocks, 3), (10, 25, 50, 90)
    )
    contrast = brightest - darkest
    step = change(blocks[1:, 1:], blocks[:-1, :-1])
    least = max(LEAST_CONTRAST if step > LEAST_NIGHT_STEP else BLOTCH_CONTRAST, NOISE_RATIO * step)
    shows_something = contrast >= MOST_NOISE or (median < DARK and contrast >= least)
    return blocks, contrast if shows_something and quartile <= WHITE else 0.0


def change(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.median(np.abs(first - second)))


class Watch:
    """Finds the cameras that are black, blinded, or frozen while the others' pictures move."""

    def __init__(self) -> None:
        # For each camera, every camera's picture when this one's first came.
        self.first: dict[str, dict[str, np.ndarray]] = {}
        self.later_frames: dict[str, int] = {}
        self.previous: dict[str, np.ndarray] = {}

    def working(self, images: dict[str, np.ndarray]) -> list[str]:
        thumbnails = {name: thumbnail(image) for name, image in images.items()}
        showing = {name: blocks for name, (blocks, contrast) in thumbnails.items() if contrast}
        working = [
            name for name in showing if not self.is_frozen(name, thumbnails[name][1], showing)
        ]
        self.previous = showing
        return working

    def is_frozen(self, name: str, contrast: float, showing: dict[str, np.ndarray]) -> bool:
        others = [other for other in showing if other != name]

        def others_changed(since: dict[str, np.ndarray], levels: float) -> bool:
            count = sum(
                change(showing[other], since[other]) > levels for other in others if other in since
            )
            return count >= (1 if len(others) == 1 else max(len(others) / 2, 2))

        own = np.abs(showing[name] - self.first[name][name]).max() if name in self.first else np.inf
        if own > REPEAT_TOLERANCE * contrast:
            self.first[name] = showing
            self.later_frames[name] = 0
            return False
        self.first[name] = showing | self.first[name]
        self.later_frames[name] += others_changed(self.previous, 0)
        if own == 0 and self.later_frames[name] >= EXACT_REPEATS:
            return others_changed(self.first[name], 0)
        may_be_an_edit = len(others) == 1 and self.later_frames[name] < 2
        return not may_be_an_edit and others_changed(
            self.first[name], LEAST_CHANGE + CHANGE_PER_LEVEL * own
        )


class Network:
    def __init__(self, stem: str) -> None:
        self.net = net = ncnn.Net()
        net.opt.use_fp16_storage = False
        net.opt.use_fp16_packed = False
        net.opt.use_fp16_arithmetic = False
        net.opt.use_bf16_storage = False
        if net.load_param(f"{stem}.param") or net.load_model(f"{stem}.bin"):
            sys.exit(f"cannot load {stem}")

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        """Inputs and the output are (channels, rows, columns)."""
        extractor = self.net.create_extractor()
        for name, values in zip(self.net.input_names(), inputs, strict=False):
            contiguous = np.ascontiguousarray(values, np.float32)
            extractor.input(name, ncnn.Mat(contiguous).clone())
        return np.array(extractor.extract("out0")[1])


class Model:
    def __init__(self, folder: str) -> None:
        self.rig = dict(np.load(f"{folder}/rig.npz"))
        self.metadata = json.loads(str(self.rig["metadata"]))
        self.lift = Network(f"{folder}/lift")
        self.decode = Network(f"{folder}/decode")
        self.watch = Watch()

    def map(self, images: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays of FRAME.npz, from one frame of a stream. Only working cameras take part."""
        rig = self.rig
        working = self.watch.working(images)
        outputs = np.zeros((len(rig["outputs"]), *rig["grid_shape"]), np.float32)
        if working:
            outputs = self.predict({name: images[name] for name in working})
        classes = json.loads(self.metadata["classes"])
        grid = json.loads(self.metadata["grid"])
        arrays = {
            "classes": np.array(classes),
            "probs": outputs[: len(classes)],
            "grid": np.array([*grid["x"], *grid["y"], grid["cell"]]),
            "cameras": np.array(
                [name for name in dict.fromkeys(rig["cameras"]) if name in working], str
            ),
        }
        if len(outputs) > len(classes):
            arrays["cost"] = outputs[-1]
        views = np.isin(rig["cameras"], arrays["cameras"])
        if "seen" not in rig:  # a version 1 export, which does not say what each camera covers
            return arrays if views.all() else arrays | {"seen": np.zeros(rig["grid_shape"], bool)}
        table = json.loads(self.metadata["class_table"])
        arrays["roles"] = np.array([entry["role"] for entry in table])
        arrays["categories"] = np.array([",".join(entry["categories"]) for entry in table])
        arrays["map_layers"] = np.array([",".join(entry["layers"]) for entry in table])
        arrays["seen"] = rig["seen"][views].any(axis=0)
        arrays["blind"] = rig["too_near"][views].any(axis=0) & ~arrays["seen"]
        return arrays

    def predict(self, images: dict[str, np.ndarray]) -> np.ndarray:
        """RGB images of any of the rig's cameras -> probabilities for each of `rig["outputs"]`."""
        rig = self.rig
        bins = int(rig["bins"])
        lifted = {
            view: self.lift(self.view_image(view, images[name]), rig["cues"][view])
            for view, name in enumerate(rig["cameras"])
            if name in images
        }
        nothing = np.zeros_like(next(iter(lifted.values())))
        frustums = np.stack([lifted.get(view, nothing) for view in range(len(rig["cameras"]))])
        depth = np.append(np.float32(0), frustums[:, :bins].transpose(0, 2, 3, 1))
        columns = np.concatenate(frustums[:, bins:].transpose(0, 3, 2, 1))
        slots = np.pad(np.concatenate(depth[rig["slot_points"]] @ columns), ((1, 0), (0, 0)))
        shared = slots[rig["shared_slots"]].sum(axis=0)
        pillars = np.concatenate([slots, shared])[rig["cell_sources"]]
        return 0.5 + 0.5 * np.tanh(self.decode(pillars.T.reshape(-1, *rig["grid_shape"])) / 2)

    def view_image(self, view: int, image: np.ndarray) -> np.ndarray:
        size = self.rig["sizes"][view]
        if image.shape[1::-1] != tuple(size):
            sys.exit(f"camera {self.rig['cameras'][view]} was calibrated for {size} pixels")
        for _ in range(int(self.rig["shrinks"][view]).bit_length() - 1):
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        interpolation = int(self.rig.get("interpolation", cv2.INTER_LINEAR))
        return cv2.remap(image, self.rig["pixels"][view], None, interpolation).transpose(2, 0, 1)


if __name__ == "__main__":
    model = Model(sys.argv[1])
    files = dict(argument.split("=", 1) for argument in sys.argv[3:])
    if not files or files.keys() - set(model.rig["cameras"]):
        sys.exit(f"give CAMERA=FILE for any of {', '.join(dict.fromkeys(model.rig['cameras']))}")
    pictures = {name: cv2.imread(path) for name, path in files.items()}
    if unread := [files[name] for name, picture in pictures.items() if picture is None]:
        sys.exit(f"{unread[0]} is missing or not an image")
    if "seen" not in model.rig:
        print(
            "This export does not say which space its cameras see; export it again.",
            file=sys.stderr,
        )
    result = model.map(
        {name: cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) for name, picture in pictures.items()}
    )
    for name in sorted(files.keys() - set(result["cameras"])):
        print(f"Camera '{name}' is black or blinded, and took no part.", file=sys.stderr)
    np.savez(sys.argv[2], **result)
