"""Reinforcement-learning agents with memory."""

import pkgutil

import lazy_loader

# Python started in a clone finds this directory before an installed copy, which alone has agents/ and envs/.
__path__ = pkgutil.extend_path(__path__, __name__)

# The names in __init__.pyi are imported on first use, so that `memrl --help` does not import torch.
__getattr__, __dir__, _public_names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _public_names if name != "testing"]
