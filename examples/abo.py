"""Allele frequencies from the blood groups of 521 people (Clarke et al. 1959).

Only the joint distribution of blood group and hidden genotype is written down. The E-step
normalises it, and the M-step is numerical.
"""

import numpy as np

import minorant as mn

GENOTYPES = {"AA": "A", "AO": "A", "BB": "B", "BO": "B", "AB": "AB", "OO": "O"}


def log_latent(params):
    """The genotypes in Hardy–Weinberg equilibrium."""
    a, b, o = params["alleles"]
    return np.log([a * a, 2 * a * o, b * b, 2 * b * o, 2 * a * b, o * o])


def log_joint(params, groups):
    is_possible = groups[:, None] == np.array(list(GENOTYPES.values()))
    return np.where(is_possible, log_latent(params), -np.inf)


data, counts = np.array(["A", "B", "AB", "O"]), [186, 38, 13, 284]
model = mn.JointModel(
    log_joint, {"alleles": mn.Simplex()}, log_latent=log_latent, sample_weight=counts
)
start = {"alleles": np.full(3, 1 / 3)}

if __name__ == "__main__":
    fit = mn.em(model, data, start)
    errors = mn.infer(model, data, fit.params)
    print("Alleles A, B and O", errors.table, sep="\n")
    print(f"missing information {errors.rate:.4f}")
