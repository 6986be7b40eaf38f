"""Hidden Markov models: mixtures whose classes follow a Markov chain."""
