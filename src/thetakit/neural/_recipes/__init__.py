"""How each image network that learns from scratch is built and trained."""

from thetakit.neural._recipes.fastnet import FastNetRecipe
from thetakit.neural._recipes.from_scratch import CLASSICS, MLPRecipe
from thetakit.neural._recipes.recipe import Recipe

RECIPES: dict[str, Recipe] = {"fastnet": FastNetRecipe(), "mlp": MLPRecipe(), **CLASSICS}
