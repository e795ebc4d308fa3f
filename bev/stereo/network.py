"""The disparity network.

1. A U-Net describes each image at a quarter of its size, by features f of unit length.
2. The cost volume is their similarity, C(d, y, x) = <f_left(y, x), f_right(y, x - d)>.
3. A 3D U-Net aggregates it into logits, and the disparity is the mean of their strongest mode.
4. Dilated convolutions refine that, guided by the left image.
5. Up-projection and convex upsampling give the full size, and each pixel's expected error.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.nn.unet import PlainEncoder, Residual, UNet, UpProjection, conv_block
from bev.ops.correlation import shifted_products, unit_length

STRIDE = 4  # pixels along a cell of the cost volume, in all three directions
LEAST_LOG_SIGMA = -2.0
_MOST_LOG_SIGMA = 6.0
_MATCH_SHARPNESS = 15  # turns similarities into the logits of a first guess, to find occlusions
_CELL = 4  # levels of disparity that share a voxel of the 3D network


class Disparities(NamedTuple):
    """The network's outputs."""

    disparity: Tensor  # (n, 1, height, width), pixels
    log_sigma: Tensor  # of the scale of its Laplace distribution
    logits: Tensor  # (n, levels, height / 4, width / 4)


class DisparityNet(nn.Module):
    """Disparity from a rectified pair. No weight depends on the search range."""

    multiple = 32  # of an image's sides
    least_settings = (16,)

    def __init__(self) -> None:
        super().__init__()
        self.texture = _Texture(16)
        self.features = nn.Sequential(
            UNet(PlainEncoder(16, (32, 32, 48)), (32, 32)), nn.Conv2d(32, 32, 1)
        )
        self.edges = conv_block(3, 16, stride=2)
        self.guide = conv_block(16, 16, stride=2)
        self.aggregate = _Aggregation(16)
        self.refine = nn.Sequential(conv_block(16 + 9 + 2, 32, 1), Residual(32, 2), Residual(32, 4))
        self.correct = nn.Conv2d(32, 1, 3, padding=1)
        self.enlarge = UpProjection(32, 16)
        self.choose = nn.Conv2d(16, 4 * (9 + 1), 1)
        for head in (self.correct, self.choose):
            nn.init.zeros_(head.weight)

    def forward(self, left: Tensor, right: Tensor, max_disparity: int) -> Disparities:
        """Images are (n, 3, height, width), RGB from 0 to 255; `max_disparity` divides by 16."""
        if self.training:  # one batch, so that batch norm treats both sides alike
            of_left, of_right = self._describe(torch.cat([left, right])).chunk(2)
        else:
            of_left = self._describe(left)
            of_right = self._describe(right)
        edges = self.edges(left / 64 - 1.8)  # (n, 16, height / 2, width / 2)
        guide = self.guide(edges)  # (n, 16, height / 4, width / 4)

        # (n, levels, height / 4, width / 4). Level 0 is the largest disparity.
        levels = max_disparity // STRIDE
        similarity = shifted_products(of_left, of_right, range(1), range(1 - levels, 1))
        logits = self.aggregate(similarity, guide)
        level, confidence = _strongest_mode(logits)
        coarse = (levels - 1 - level) * STRIDE  # pixels

        hidden = self.refine(_refinement_input(guide, coarse, confidence, similarity))
        coarse = coarse + self.correct(hidden).float()

        # For each of 2 x 2 pixels: log sigma, and the logits of nine neighbouring cells.
        choices = self.choose(self.enlarge(hidden, edges)).contiguous().float()
        disparity = _convex_upsample(coarse, choices[:, 4:])
        log_sigma = functional.pixel_shuffle(choices[:, :4], 2)
        return Disparities(disparity, log_sigma, logits)

    def predict(self, left: Tensor, right: Tensor, max_disparity: int) -> Tensor:
        """(n, 2, height, width): the disparity and its expected error."""
        outputs = self(left, right, max_disparity)
        disparity = outputs.disparity.clamp(min=0)
        sigma = outputs.log_sigma.clamp(LEAST_LOG_SIGMA, _MOST_LOG_SIGMA).exp()
        return torch.cat([disparity, sigma], dim=1)

    def _describe(self, images: Tensor) -> Tensor:
        return unit_length(self.features(self.texture(images)))


def _refinement_input(
    guide: Tensor, disparity: Tensor, confidence: Tensor, similarity: Tensor
) -> Tensor:
    """The guide, the disparity's steps to nine neighbours, and two measures of the match."""
    steps = ((_neighbours(disparity) - disparity) / STRIDE).clamp(-2, 2).detach()
    best_similarity = similarity.detach().amax(dim=1, keepdim=True).float()
    evidence = torch.cat([steps, confidence.detach(), best_similarity], dim=1)
    evidence = evidence.to(guide.dtype).contiguous(memory_format=torch.channels_last)
    return torch.cat([guide, evidence], dim=1)


class _Texture(nn.Conv2d):
    """Filters that ignore brightness and contrast: a faint wall then matches as a poster does."""

    def __init__(self, channels: int) -> None:
        super().__init__(3, channels, 4, 2, 1, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        kernels = self.weight - self.weight.mean(dim=(2, 3), keepdim=True)
        kernels = kernels * (kernels * kernels).sum(dim=(1, 2, 3), keepdim=True).rsqrt()
        # 8 bits of kernel would let brightness through.
        with torch.autocast(images.device.type, enabled=False):
            responses = functional.conv2d(images, kernels, stride=2, padding=1)
        return unit_length(responses.to(_precision(images)), floor=4.0**2 * self.out_channels)


def _precision(tensor: Tensor) -> torch.dtype:
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


class _Conv3d(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        # For a batch of one, PyTorch would choose a kernel that is seven times slower.
        if x.is_cpu and torch.is_inference_mode_enabled() and torch.backends.mkldnn.is_available():
            padding = [int(each) for each in self.padding]
            return torch.mkldnn_convolution(
                x, self.weight, self.bias, padding, self.stride, self.dilation, groups=1
            )
        return super().forward(x)


def _block(
    inputs: int, outputs: int, depth: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """`depth` is the kernel's along the disparities. The stride and the dilation are spatial."""
    convolution = _Conv3d(
        inputs,
        outputs,
        kernel_size=(depth, 3, 3),
        stride=(1, stride, stride),
        padding=(depth // 2, dilation, dilation),
        dilation=(1, dilation, dilation),
        bias=False,
    )
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class _Aggregation(nn.Module):
    """A 3D U-Net, from similarities to logits of the same shape.

    A voxel holds 4 levels of 2 x 2 cells as its channels, so the convolutions are wide and few.
    """

    def __init__(self, guide: int) -> None:
        super().__init__()
        self.hint = nn.Conv2d(guide, 16, 2, 2)
        self.fine = _block(16, 16, depth=3)
        self.middle = nn.Sequential(_block(16, 32, depth=3, stride=2), _block(32, 32))
        self.coarse = nn.Sequential(
            _block(32, 48, depth=3, stride=2), _block(48, 48), _block(48, 48, 3, dilation=2)
        )
        self.to_middle = nn.ConvTranspose3d(48, 32, (1, 2, 2), (1, 2, 2))
        self.merge_middle = _block(32, 32, depth=3)
        self.to_fine = nn.ConvTranspose3d(32, 16, (1, 2, 2), (1, 2, 2))
        self.merge_fine = _block(16, 32)
        self.head = nn.Conv3d(32, 16, 1)
        self.sharpness = nn.Parameter(torch.tensor(0.6))
        self.excuse = nn.Parameter(torch.tensor(0.4))

    def forward(self, similarity: Tensor, guide: Tensor) -> Tensor:
        levels, rows, columns = map(int, similarity.shape[1:])
        similarity = similarity.float().contiguous()
        # A point that the right camera cannot see has no match, and is no less likely for that.
        evidence = similarity + self.excuse * _hidden_from_the_right(similarity.detach())

        voxels = functional.pixel_unshuffle(evidence, 2)
        voxels = voxels.reshape(-1, levels // _CELL, 16, rows // 2, columns // 2).transpose(1, 2)
        voxels = voxels.contiguous(memory_format=torch.channels_last_3d)
        fine = self.fine(voxels) * (2 * self.hint(guide).sigmoid()).unsqueeze(2)
        middle = self.middle(fine)
        middle = self.merge_middle(middle + self.to_middle(self.coarse(middle)))
        votes = self.head(self.merge_fine(fine + self.to_fine(middle)))

        votes = votes.transpose(1, 2).reshape(-1, 4 * levels, rows // 2, columns // 2)
        votes = functional.pixel_shuffle(votes, 2)  # (n, levels, rows, columns)
        return 2 * votes.float() + similarity * (10 * self.sharpness)


def _softmax(logits: Tensor) -> Tensor:
    """Along the channels. onnxruntime's own transposes first, in a third of the network's time."""
    if not torch.compiler.is_exporting():
        return logits.softmax(dim=1)
    odds = (logits - logits.amax(dim=1, keepdim=True)).exp()
    return odds / odds.sum(dim=1, keepdim=True)


def _hidden_from_the_right(similarity: Tensor) -> Tensor:
    """For each level of each cell, the chance that it is occluded in the right image or outside."""
    levels, rows, columns = map(int, similarity.shape[1:])
    level = torch.arange(levels, device=similarity.device)
    length = rows * (columns + levels)  # of one level, padded and flattened
    chances = functional.pad(_softmax(_MATCH_SHARPNESS * similarity), (0, levels))
    chances = chances.reshape(-1, levels * length)

    # Read with rows one shorter, a column holds the points on one ray of the right camera.
    rays = chances[:, :-levels].reshape(-1, levels, 1, length - 1)
    is_nearer = (level[:, None] > level + 1).float()  # (level, occluder's level)
    occluded = functional.conv2d(rays, is_nearer[:, :, None, None]).float()
    occluded = functional.pad(occluded.reshape(-1, 1, levels * (length - 1)), (0, levels))
    occluded = occluded.reshape(-1, levels, rows, columns + levels)[:, :, :, :columns]

    outside = level[:, None, None] + torch.arange(columns, device=similarity.device) < levels - 1
    return (occluded + outside.float()[None]).clamp(max=1)


def _strongest_mode(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The soft argmax over the peak and its two neighbours, and their probability.

    Over all levels, it would bridge every edge.
    """
    levels = torch.arange(int(logits.shape[1]), dtype=logits.dtype, device=logits.device)
    levels = levels.reshape(1, -1, 1, 1)
    below_peak = logits - logits.detach().amax(dim=1, keepdim=True)
    # Without argmax or gather, which ncnn lacks.
    peak = (below_peak.detach() * 1e6 + levels).amax(dim=1, keepdim=True)
    odds = below_peak.exp()
    near = odds * (2 - (levels - peak).abs()).clamp(0, 1)
    total = near.sum(dim=1, keepdim=True)
    return (near * levels).sum(dim=1, keepdim=True) / total, total / odds.sum(dim=1, keepdim=True)


def _neighbours(values: Tensor) -> Tensor:
    """(n, 1, rows, columns) -> (n, 9, rows, columns)."""
    rows, columns = map(int, values.shape[2:])
    padded = functional.pad(values, (1, 1, 1, 1), "replicate")
    return torch.cat(
        [padded[:, :, i : i + rows, j : j + columns] for i in range(3) for j in range(3)], dim=1
    )


def _convex_upsample(coarse: Tensor, choices: Tensor) -> Tensor:
    """Each pixel is a chosen blend of nine cells, so edges stay sharp (Teed and Deng, 2020)."""
    rows, columns = map(int, choices.shape[2:])
    around = functional.interpolate(_neighbours(coarse), scale_factor=2.0)
    around = around.reshape(-1, 9, 1, rows * columns)
    weights = _softmax(choices.reshape(-1, 9, 4, rows * columns))
    blended = (weights * around).sum(dim=1)
    return functional.pixel_shuffle(blended.reshape(-1, 4, rows, columns), 2)
