from . import behavior as behavior
from . import compare as compare
from . import data as data
from . import experiments as experiments
from . import plot as plot
from . import theory as theory
from .data import read_trials as read_trials
from .errors import DdmxError as DdmxError
from .errors import FitWarning as FitWarning
from .errors import UnresolvedError as UnresolvedError
from .inference.fitted.model import pointwise_loglik as pointwise_loglik
from .inference.fitted.prediction import predict as predict
from .inference.fitted.simulation import simulate as simulate
from .inference.fitting import fit as fit
from .inference.priors import Prior as Prior
from .inference.spec import Free as Free
from .inference.spec import Given as Given
from .inference.spec import Spec as Spec
from .inference.storage.files import load as load
from .inference.storage.files import save as save
from .models import Diffusion as Diffusion
from .models import Parameter as Parameter
from .models import get_model as get_model
from .models import list_models as list_models
from .models import register as register

__version__: str
