"""Parameters, the base classes, the registry and the built-in models."""

from ddmx.models import ddm, nlddm, variants  # noqa: F401 (importing them registers their models)
from ddmx.models.base import Model as Model
from ddmx.models.density import DensityModel as DensityModel
from ddmx.models.diffusion import Diffusion as Diffusion
from ddmx.models.parameter import Parameter as Parameter
from ddmx.models.registry import get_model as get_model
from ddmx.models.registry import list_models as list_models
from ddmx.models.registry import register as register
