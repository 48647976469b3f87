"""Parameters, the base classes, the registry and the built-in models."""

from ddmx.models import ddm, double_well, exponential_bound, linear_bound, nlddm, ou
from ddmx.models.base import Model
from ddmx.models.density import DensityModel
from ddmx.models.diffusion import Diffusion
from ddmx.models.parameter import Parameter
from ddmx.models.registry import get_model, list_models, register

__all__ = [
    "DensityModel",
    "Diffusion",
    "Model",
    "Parameter",
    "ddm",
    "double_well",
    "exponential_bound",
    "get_model",
    "linear_bound",
    "list_models",
    "nlddm",
    "ou",
    "register",
]
