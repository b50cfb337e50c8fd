"""The source of user-defined components, for tests that write it to a file."""

# Importing it creates the file `imported` in the working directory.
ENCODER_SOURCE = """
from dataclasses import dataclass
from pathlib import Path

import torch

import memrl

Path("imported").touch()


@dataclass
class FlatSettings(memrl.EncoderSettings):
    gain: float = memrl.setting(1.0, "Input scale", low=0)


class Flat(memrl.Encoder):
    Settings = FlatSettings

    def __init__(self, settings, outputs, env):
        super().__init__()
        self.gain = settings.gain
        self.layer = torch.nn.LazyLinear(outputs)
        self.scale = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
        self.scale.weight.fill_(0.25)  # stands for a frozen pretrained layer

    def forward(self, observations):
        return self.layer(self.gain * self.scale.weight * observations.flatten(1).float())
"""
