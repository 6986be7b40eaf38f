from .engine.fit import em as em
from .engine.model import Model as Model
from .engine.result import AscentError as AscentError
from .engine.result import Interrupted as Interrupted
from .engine.result import Result as Result
from .params.constraints import Positive as Positive
from .params.constraints import PositiveDefinite as PositiveDefinite
from .params.constraints import Real as Real
from .params.constraints import Simplex as Simplex
from .params.constraints import UnitInterval as UnitInterval
from .params.errors import ConvergenceWarning as ConvergenceWarning
from .params.errors import DataWarning as DataWarning
from .params.errors import DegeneracyWarning as DegeneracyWarning
from .params.errors import IdentifiabilityWarning as IdentifiabilityWarning
from .params.errors import MinorantWarning as MinorantWarning

__version__: str
