"""Objectives, games and scores: arrays in, values out. Knows nothing of Flower or a framework."""

from fedinspect.contribution.game import Game
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.score import Score, Setting
from fedinspect.contribution.shapley import shapley_values

__all__ = ["Game", "Objective", "Round", "Score", "Setting", "Values", "shapley_values"]
