"""How each image model is built and trained."""

from thetakit.neural._recipes.fastnet import FastNetRecipe
from thetakit.neural._recipes.pretrained import PretrainedRecipe
from thetakit.neural._recipes.recipe import Recipe

RECIPES: dict[str, Recipe] = {"fastnet": FastNetRecipe(), "pretrained": PretrainedRecipe()}
