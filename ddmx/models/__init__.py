"""Parameters, the model base class, the registry and the built-in models."""

from ddmx.models import ddm
from ddmx.models.base import Diffusion
from ddmx.models.parameter import Parameter
from ddmx.models.registry import get_model, list_models, register

__all__ = ["Diffusion", "Parameter", "ddm", "get_model", "list_models", "register"]
