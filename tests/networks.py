"""Networks and their metadata, straight from a config."""

from bev.geometry.stock_rigs import ring_rig
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.parts import build_network


def described(config):
    return ModelMetadata(config, ring_rig(), "")


def network_for(config, pretrained=False):
    return build_network(described(config), pretrained=pretrained)
