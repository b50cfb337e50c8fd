"""The `agent.encoder` setting: the name of a built-in encoder, or `file.py:Class`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast, get_args

import torch
from torch import Tensor

from memrl.configuration import registry
from memrl.errors import InputError
from memrl.networks.egocentric_encoder import EgocentricEncoder
from memrl.networks.encoders import (
    Architecture,
    Encoder,
    FixedEncoder,
    NetworkEncoder,
    Precision,
    make_zero_observations,
)
from memrl.settings import ComponentConfig, TrustCheck, component_setting, parse_settings, setting
from memrl.step import EnvSpec
from memrl.utils.torch_utils import eval_mode

_CHECK_BATCH_SIZE = 2


@dataclass(frozen=True)
class EncoderConfig(ComponentConfig):
    """A user-defined encoder class and its settings. A built-in encoder is configured by a plain name."""

    encoder_class: type[Encoder]

    def build(self, output_size: int, env: EnvSpec) -> Encoder:
        """Construct the encoder. Raises InputError unless it returns float32 [batch, output_size]."""
        encoder = self.encoder_class(self.settings, output_size, env)
        with torch.no_grad(), eval_mode(encoder):
            output = encoder(make_zero_observations(env.observation, _CHECK_BATCH_SIZE))
        expected = f"{torch.float32} {[_CHECK_BATCH_SIZE, output_size]}"
        actual = (
            f"{output.dtype} {list(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        )
        if actual != expected:
            raise InputError(
                f"the encoder {self.name} must return float32 [batch, outputs]: "
                f"expected {expected}, got {actual}"
            )
        return encoder


def encoder_setting(
    default: str, description: str, allow_fixed: bool = False, allow_centred: bool = False
) -> Any:
    """Declare a setting of type `str | EncoderConfig`.

    Args:
        default: The name of the default encoder.
        description: Help text.
        allow_fixed: Also accept "fixed", for `FixedEncoder`.
        allow_centred: Also accept "centred", for `EgocentricEncoder`.
    """
    builtin_names = list(get_args(Architecture))
    if allow_fixed:
        builtin_names.append("fixed")
    if allow_centred:
        builtin_names.append("centred")

    def parse_encoder(
        name: str, values: Mapping[str, Any], key: str, check_trust: TrustCheck
    ) -> str | EncoderConfig:
        if registry.is_user_code(name):
            check_trust(key, name)
            name = registry.resolve_file_reference(name)
            encoder_class = registry.load_user_class(name, Encoder)
            settings = parse_settings(encoder_class.Settings, values, f"{key}.", check_trust)
            return EncoderConfig(name, settings, encoder_class)
        name = registry.match_component_name("encoder", name, builtin_names)
        if values:
            raise InputError(f"unknown setting '{key}.{min(values)}': {key}={name} has no settings")
        return name

    return component_setting(default, f"{description}; or a custom class, as file.py:Class", parse_encoder)


def precision_setting() -> Any:
    """Declare a setting of type `Precision`."""
    return setting(
        "float32", "Precision of a built-in network encoder; auto uses bfloat16 for images if it is supported"
    )


def is_builtin_encoder(config: str | EncoderConfig) -> bool:
    return isinstance(config, str)


def make_encoder(
    config: str | EncoderConfig,
    output_size: int,
    env: EnvSpec,
    shallow: bool = False,
    precision: Precision = "float32",
) -> tuple[Encoder, int]:
    """Construct the encoder that an `encoder_setting` selects.

    Args:
        config: The setting's value.
        output_size: The requested output size.
        env: The env's spec.
        shallow: Passed to `NetworkEncoder`.
        precision: Passed to `NetworkEncoder`.

    Returns:
        The encoder and its output size, which may be less than `output_size` for "fixed" and "centred".
    """
    encoder: FixedEncoder | EgocentricEncoder | NetworkEncoder
    match config:
        case EncoderConfig():
            return config.build(output_size, env), output_size
        case "fixed":
            encoder = FixedEncoder(env.observation, output_size)
        case "centred":
            encoder = EgocentricEncoder(env.observation, output_size)
        case _:
            architecture = cast(Architecture, config)
            encoder = NetworkEncoder(env.observation, output_size, architecture, shallow, precision)
    return encoder, encoder.size
