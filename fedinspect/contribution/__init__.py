"""Games and scores: arrays in, values out. Knows nothing of Flower or Keras."""

from fedinspect.contribution.game import Game
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.shapley import shapley_values

__all__ = ["Game", "Round", "Values", "shapley_values"]
