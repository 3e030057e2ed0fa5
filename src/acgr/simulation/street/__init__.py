"""Procedural street scenes with exact boxes and depth."""

from acgr.simulation.street.scene import street_scene, street_scenes

__all__ = ["street_scene", "street_scenes"]
