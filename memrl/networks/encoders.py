"""The encoder interface, and built-in encoders for every layout of `ObservationSpec`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from memrl.buffers.replay_buffer import Replay
from memrl.settings import BaseSettings
from memrl.step import ObservationSpec

Architecture = Literal["dqn", "small", "tiny", "efficient"]
Precision = Literal["float32", "bfloat16", "auto"]

FIT_SAMPLE_SIZE = 2048  # observations from which `fit_to_replay` estimates normalization statistics
_MIN_FEATURE_STD = 1e-6  # a feature that varies less is treated as constant


class _LayerSizes(NamedTuple):
    convolutions: list[tuple[int, int, int]]  # (channels, kernel size, stride)
    hidden_size: int


_ARCHITECTURES = {
    "dqn": _LayerSizes([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    "small": _LayerSizes([(16, 4, 2), (32, 4, 2)], 128),
    "tiny": _LayerSizes([(16, 4, 4), (32, 3, 2)], 128),
    # Data-efficient Rainbow (van Hasselt et al. 2019).
    "efficient": _LayerSizes([(32, 5, 5), (64, 5, 5)], 256),
}


@dataclass
class EncoderSettings(BaseSettings):
    """Base class of encoder settings. Declare fields with `memrl.setting`."""


class Encoder(nn.Module, ABC):
    """Base class of encoders, which map observations to vectors.

    `agent.encoder=file.py:Class` constructs a subclass as `Class(settings, outputs, env)`, from an instance
    of its `Settings`, the required output size and the `EnvSpec`.
    """

    Settings: ClassVar[type[EncoderSettings]] = EncoderSettings

    @abstractmethod
    def forward(self, observations: Tensor) -> Tensor:
        """Encode a batch of observations.

        Args:
            observations: Shape [batch, *env.observation.shape], with the dtype of `env.observation`.

        Returns:
            float32 embeddings, shape [batch, outputs].
        """

    def fit_to_replay(self, replay: Replay, rng: np.random.Generator) -> dict[str, float]:
        """Fit the state that is not trained by gradient descent, such as normalization statistics.

        NEC calls this before it recomputes its stored keys. The default does nothing.

        Args:
            replay: The agent's replay buffer.
            rng: Generator for sampling from `replay`.

        Returns:
            Metrics to log.
        """
        return {}


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def unpack(observations: Tensor, spec: ObservationSpec) -> tuple[list[Tensor], Tensor]:
    """Split a batch of observations into images and vector features.

    Args:
        observations: Shape [batch, *spec.shape].
        spec: The layout of one observation.

    Returns:
        A list of uint8 images, each [batch, channels, height, width], and float32 features [batch, size].
        The list is empty for a vector, and `size` is 0 for an image.
    """
    if spec.is_image:
        return [observations], observations.new_zeros(len(observations), 0, dtype=torch.float32)
    if not spec.images:
        return [], observations.float()
    image_sizes = [math.prod(shape) for shape in spec.images]
    *flat_images, feature_bytes = observations.split([*image_sizes, spec.shape[0] - sum(image_sizes)], dim=1)
    feature_size = feature_bytes.shape[1] // torch.float32.itemsize
    features = observations.new_empty(len(observations), feature_size, dtype=torch.float32)
    if features.numel():
        features.view(torch.uint8).copy_(feature_bytes)  # not a view, because the bytes may be unaligned
    images = [image.unflatten(1, shape) for image, shape in zip(flat_images, spec.images, strict=True)]
    return images, features


def make_zero_observations(spec: ObservationSpec, batch_size: int) -> Tensor:
    """Return an all-zero batch, for inferring or checking output shapes."""
    return torch.zeros(batch_size, *spec.shape, dtype=getattr(torch, spec.dtype))


class NetworkEncoder(Encoder):
    """A trainable encoder: a convnet per image and a dense layer for vector features, followed by an MLP.

    Args:
        spec: The layout of one observation.
        size: Output size.
        architecture: The convnet and the hidden size: "dqn", "small", "tiny" or "efficient".
        shallow: Omit the MLP's hidden layer, for a caller that adds further layers.
        precision: The dtype up to the MLP's first layer. "auto" selects bfloat16 if there are images and the
            hardware supports it. The output is always float32.
    """

    def __init__(
        self,
        spec: ObservationSpec,
        size: int,
        architecture: Architecture = "dqn",
        shallow: bool = False,
        precision: Precision = "float32",
    ) -> None:
        super().__init__()
        self.spec = spec
        self.size = size
        self.precision = precision
        convolutions, hidden_size = _ARCHITECTURES[architecture]
        # Doom frames are dark, and the smaller networks have too few layers to amplify low-contrast inputs.
        self.gain, self.offset = (1 / 255, 0.0) if architecture == "dqn" else (1 / 64, -1.0)
        images, features = unpack(make_zero_observations(spec, 1), spec)
        feature_size = features.shape[1]
        self.convnets = nn.ModuleList(_build_convnet(image.shape[1:], convolutions) for image in images)
        self.dense = nn.Sequential(nn.Linear(feature_size, hidden_size), nn.ReLU()) if feature_size else None
        head_input_size = self._encode_inputs(images, features).shape[1]
        if shallow:
            self.head = nn.Sequential(nn.Linear(head_input_size, size))
        else:
            self.head = nn.Sequential(
                nn.Linear(head_input_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, size)
            )

    def forward(self, observations: Tensor) -> Tensor:
        images, features = unpack(observations, self.spec)
        device = observations.device
        first_layer, *other_layers = self.head
        if self.precision == "bfloat16" or (self.precision == "auto" and images and has_bfloat16(device)):
            with torch.autocast(device.type, torch.bfloat16):
                x = first_layer(self._encode_inputs(images, features, torch.bfloat16)).float()
        else:
            x = first_layer(self._encode_inputs(images, features))
        for layer in other_layers:  # in float32, which is cheap here and keeps similar keys distinct
            x = layer(x)
        return x

    def _encode_inputs(
        self, images: list[Tensor], features: Tensor, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        outputs = [
            convnet(self._scale_pixels(image, dtype))
            for convnet, image in zip(self.convnets, images, strict=True)
        ]
        if self.dense is not None:
            outputs.append(self.dense(features))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)

    def _scale_pixels(self, image: Tensor, dtype: torch.dtype) -> Tensor:
        # Stacking the uint8 planes gives channels-last in a third of the time of `to(memory_format=...)`.
        channels_last = torch.stack(image.unbind(1), -1).permute(0, 3, 1, 2)
        pixels = channels_last.to(dtype).mul_(self.gain)
        return pixels.add_(self.offset) if self.offset else pixels


def _build_convnet(image_shape: torch.Size, convolutions: list[tuple[int, int, int]]) -> nn.Module:
    in_channels = image_shape[0]
    side = min(image_shape[1:])
    layers: list[nn.Module] = []
    for out_channels, max_kernel_size, stride in convolutions:
        kernel_size = min(max_kernel_size, side)  # the image may be smaller than the kernel
        layers += [nn.Conv2d(in_channels, out_channels, kernel_size, stride), nn.ReLU(inplace=True)]
        in_channels = out_channels
        side = (side - kernel_size) // stride + 1
    # Flatten before the last ReLU: it changes the memory layout, and the backward pass of a ReLU between
    # two layouts is very slow.
    layers.insert(-1, nn.Flatten())
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


class FixedEncoder(Encoder):
    """An encoder without trainable weights: the flattened observation, or a random projection of it.

    Args:
        spec: The layout of one observation.
        size: Maximum output size. A larger observation is projected to this size.
        min_side: If set, images are average-pooled first, to at least this many pixels per side.

    Attributes:
        size: The actual output size.
    """

    projection: Tensor | None
    mean: Tensor
    std: Tensor

    def __init__(self, spec: ObservationSpec, size: int, min_side: int | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.min_side = min_side
        images, features = unpack(make_zero_observations(spec, 1), spec)
        feature_size = features.shape[1]
        input_size = feature_size + sum(self._flatten_image(image).numel() for image in images)
        self.size = min(size, input_size)
        projection = torch.randn(input_size, size) / math.sqrt(size) if input_size > size else None
        self.register_buffer("projection", projection)
        self.register_buffer("mean", torch.zeros(feature_size))
        self.register_buffer("std", torch.ones(feature_size))

    def fit_to_replay(self, replay: Replay, rng: np.random.Generator) -> dict[str, float]:
        """Call `fit_normalization` on a uniform sample of `replay`."""
        observations = replay.observations(replay.sample_ids(rng, FIT_SAMPLE_SIZE))
        self.fit_normalization(torch.as_tensor(observations, device=self.mean.device))
        return {}

    def fit_normalization(self, observations: Tensor) -> None:
        """Scale each continuous feature to mean 0 and variance 1 on `observations` [batch, *spec.shape].

        Pixels, binary features and constant features are not normalized.
        """
        _, features = unpack(observations, self.spec)
        if features.numel():
            std, mean = torch.std_mean(features, dim=0, correction=0)
            is_continuous = ((features != 0) & (features != 1)).any(0) & (std > _MIN_FEATURE_STD)
            self.mean = torch.where(is_continuous, mean, 0.0)
            self.std = torch.where(is_continuous, std, 1.0)

    def forward(self, observations: Tensor) -> Tensor:
        images, features = unpack(observations, self.spec)
        x = torch.cat([*map(self._flatten_image, images), (features - self.mean) / self.std], dim=1)
        return x if self.projection is None else x @ self.projection

    def _flatten_image(self, image: Tensor) -> Tensor:
        pool_size = min(image.shape[2:]) // self.min_side if self.min_side else 1
        if pool_size > 1:
            image = nn.functional.avg_pool2d(image.float(), pool_size, ceil_mode=True)
        return image.flatten(1) / 255
