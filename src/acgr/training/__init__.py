"""Training from a recipe."""

from acgr.training.recipe import Hardware, Recipe
from acgr.training.run import train

__all__ = ["Hardware", "Recipe", "train"]
