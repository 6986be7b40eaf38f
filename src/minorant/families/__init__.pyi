from .base import Family as Family
from .bernoulli import Bernoulli as Bernoulli
from .beta import Beta as Beta
from .binomial import Binomial as Binomial
from .categorical import Categorical as Categorical
from .censored.interval import Interval as Interval
from .censored.truncated import Truncated as Truncated
from .custom.family import Custom as Custom
from .exponential import Exponential as Exponential
from .gamma import Gamma as Gamma
from .gaussian.family import Gaussian as Gaussian
from .log_normal import LogNormal as LogNormal
from .multinomial import Multinomial as Multinomial
from .negative_binomial import NegativeBinomial as NegativeBinomial
from .poisson import Poisson as Poisson
from .regression.family import Regression as Regression
from .student_t import StudentT as StudentT
from .von_mises import VonMises as VonMises
from .weibull import Weibull as Weibull
from .zero_inflated import ZeroInflated as ZeroInflated

__all__: list[str]
