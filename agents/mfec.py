"""Model-Free Episodic Control (Blundell et al. 2016). Its settings are in configs/agent/mfec.yaml."""

from memrl.agent import Context
from memrl.buffers.replay_buffer import Replay
from memrl.learners.episodic_control import EpisodicAgent, EpisodicSettings
from memrl.memory.episodic.key_encoder import KeyEncoder
from memrl.networks.encoder_factory import make_encoder


class MFEC(EpisodicAgent):
    """Model-Free Episodic Control: the maximum return under fixed random keys. Needs discrete actions."""

    Settings = EpisodicSettings

    def __init__(self, settings: EpisodicSettings, context: Context) -> None:
        encoder, embedding_size = make_encoder(settings.encoder, settings.key_size, context.env)
        encoder.requires_grad_(False)
        replay = Replay(context.env, settings.replay)
        super().__init__(settings, context, KeyEncoder(encoder, embedding_size, replay, context.device))
