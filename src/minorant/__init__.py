"""Maximum-likelihood fits of latent-variable models by the EM algorithm.

Names are imported at their first use, so that `import minorant` and the command start quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
