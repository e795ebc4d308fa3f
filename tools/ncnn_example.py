"""Run `bev export --out MODEL.ncnn` on a board that has only ncnn, NumPy and OpenCV.

python3 ncnn_example.py MODEL.ncnn OUT.npz front=front.jpg back=back.jpg
"""

import sys

import cv2
import ncnn
import numpy as np


class Network:
    def __init__(self, stem: str) -> None:
        self.net = net = ncnn.Net()
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = (
            False
        )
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
        self.lift, self.decode = Network(f"{folder}/lift"), Network(f"{folder}/decode")

    def predict(self, images: dict[str, np.ndarray]) -> np.ndarray:
        """RGB images of any of the rig's cameras -> a probability map for each of `rig["outputs"]`."""
        rig, bins = self.rig, int(self.rig["bins"])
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
        pillars = np.concatenate([slots, slots[rig["shared_slots"]].sum(axis=0)])[rig["cell_sources"]]
        return 0.5 + 0.5 * np.tanh(self.decode(pillars.T.reshape(-1, *rig["grid_shape"])) / 2)

    def view_image(self, view: int, image: np.ndarray) -> np.ndarray:
        if image.shape[1::-1] != tuple(self.rig["sizes"][view]):
            sys.exit(f"camera {self.rig['cameras'][view]} was calibrated for {self.rig['sizes'][view]} pixels")
        for _ in range(int(self.rig["shrinks"][view]).bit_length() - 1):
            image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return cv2.remap(image, self.rig["pixels"][view], None, cv2.INTER_LINEAR).transpose(2, 0, 1)


if __name__ == "__main__":
    model, files = Model(sys.argv[1]), dict(argument.split("=", 1) for argument in sys.argv[3:])
    if not files or files.keys() - set(model.rig["cameras"]):
        sys.exit(f"give CAMERA=FILE for any of {', '.join(dict.fromkeys(model.rig['cameras']))}")
    probs = model.predict({name: cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB) for name, path in files.items()})
    np.savez(sys.argv[2], classes=model.rig["outputs"], probs=probs)
