"""Logistic regression on a few columns. Every fold calibrates with one, and scikit-learn's takes ten times as long."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from bidsapp.arrays import Array

_MOST_STEPS = 100


class SoftmaxFit(NamedTuple):
    """Probabilities are softmax(X · slopes + intercepts)."""

    slopes: Array  # columns × classes
    intercepts: Array  # classes
    covariance: Array  # of the free parameters, class by class, each class's intercept after its slopes


def softmax_regression(X: Array, y: Array, n_classes: int, penalty: float) -> SoftmaxFit:
    """Newton's method for samples × columns, with `penalty` / 2 on each squared slope.

    As in scikit-learn, the first of two classes keeps parameters of zero, and of more classes all are free.
    """
    design = np.column_stack([X, np.ones(len(X))])
    members = np.eye(n_classes)[y]
    free = slice(1, None) if n_classes == 2 else slice(None)
    penalties = np.append(np.full(X.shape[1], penalty), 1e-8)[:, None]  # the intercepts only need to be pinned down

    def loss(weights: Array) -> float:
        return float(np.sum(penalties * weights**2) / 2 - np.sum(members * log_softmax(design @ weights, axis=1)))

    weights = np.zeros((design.shape[1], n_classes))
    for _ in range(_MOST_STEPS):
        chances = np.exp(log_softmax(design @ weights, axis=1))
        gradient = (design.T @ (chances - members) + penalties * weights)[:, free]
        hessian = _hessian(design, chances[:, free]) + np.diag(np.tile(penalties[:, 0], gradient.shape[1]))
        step = np.zeros_like(weights)
        step[:, free] = np.linalg.solve(hessian, gradient.T.ravel()).reshape(-1, len(weights)).T
        if np.sum(gradient * step[:, free]) < 1e-12:
            break
        while loss(weights - step) > loss(weights) + 1e-12:  # a full step can overshoot where classes are apart
            step /= 2
        weights -= step
    return SoftmaxFit(weights[:-1], weights[-1], np.linalg.inv(hessian))


def _hessian(design: Array, chances: Array) -> Array:
    """Of the log-likelihood, for (classes · columns) parameters."""
    n_samples, n_classes = chances.shape
    covariances = chances[:, :, None] * (np.eye(n_classes) - chances[:, None, :])  # samples × classes × classes
    products = design[:, :, None] * design[:, None, :]  # samples × columns × columns
    summed = covariances.reshape(n_samples, -1).T @ products.reshape(n_samples, -1)
    size = n_classes * design.shape[1]
    return summed.reshape(n_classes, n_classes, design.shape[1], -1).transpose(0, 2, 1, 3).reshape(size, size)
