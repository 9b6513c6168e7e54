"""The stack and the scaling of measures, against brute force and other libraries."""

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.linear_model import Ridge

from bidsapp.learning.measures import MeasureScale
from bidsapp.learning.preparation import Nuisance, Preparation
from bidsapp.learning.ridge import ClassTargets, RidgePath, ridge_penalties
from bidsapp.learning.stacking import expected_weights
from tests.support import array_study, cross_validated


@pytest.mark.parametrize("width", [5, 60])
def test_the_penalty_is_the_likeliest_and_the_held_out_scores_are_those_of_refitting(rng, width):
    y = np.arange(30) % 2
    X = rng.normal(size=(30, width)) + 0.6 * y[:, None]
    X -= X.mean(axis=0)
    path, targets = RidgePath(features=X), ClassTargets.of(y[:, None], 2)
    solution = path.solve_by_likelihood(targets, ridge_penalties(path))
    target = targets.values[:, 0, 0]

    def likelihood(penalty):
        contrasts = np.linalg.svd(np.ones((30, 1)))[0][:, 1:]  # they do not see the intercept
        covariance = contrasts.T @ (np.eye(30) + X @ X.T / penalty) @ contrasts
        observed = contrasts.T @ target
        variance = observed @ np.linalg.solve(covariance, observed) / 29
        return stats.multivariate_normal(cov=variance * covariance).logpdf(observed)

    assert solution.penalty[0] == max(ridge_penalties(path), key=likelihood)
    refitted = []
    for left in range(30):
        rest = np.arange(30) != left
        ridge = Ridge(solution.penalty[0]).fit(X[rest], target[rest])
        refitted.append(ridge.predict(X[[left]])[0] - target[rest].mean())
    np.testing.assert_allclose(solution.held_out[:, 0, 0], refitted / np.sqrt(np.mean(np.square(refitted))), atol=1e-8)


def test_weights_are_non_negative_least_squares_with_many_people_and_the_posterior_mean_with_few(rng):
    between = np.array([[1, 0.4, 0.1], [0.4, 1, 0.0], [0.1, 0.0, 1]])
    with_labels = np.array([0.5, 0.35, -0.05])
    root = np.linalg.cholesky(between)
    least_squares, _ = optimize.nnls(root.T, np.linalg.solve(root, with_labels))
    np.testing.assert_allclose(expected_weights(between[None], with_labels[None], 10**6)[0], least_squares, atol=1e-3)

    n, unexplained = 40, 1 - 0.5**2
    draws = np.abs(rng.normal(0, np.sqrt(unexplained / 10), (400_000, 3)))  # from the prior
    likelihoods = np.exp(n * (draws @ with_labels - np.sum((draws @ root) ** 2, axis=1) / 2) / unexplained)
    posterior_mean = np.average(draws, axis=0, weights=likelihoods)
    np.testing.assert_allclose(expected_weights(between[None], with_labels[None], n)[0], posterior_mean, atol=0.01)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_noise_and_constant_blocks_cost_next_to_nothing_and_complementary_ones_add_up(rng, n_classes):
    y = np.arange(240) % n_classes
    first, second = (rng.normal(size=(240, 6, 2)) + 0.35 * y[:, None, None] for _ in range(2))
    useless = {"moments:zernike": rng.normal(size=(240, 6, 70)), "moments:pst": np.ones((240, 6, 1))}

    def primary(values):
        return cross_validated(array_study(values, y))[0]

    alone, both = primary({"moments:pct": first}), primary({"moments:pct": first, "moments:pcet": second})
    diluted = primary({"moments:pct": first, **useless})
    assert diluted.estimates["auc"].value > alone.estimates["auc"].value - 0.01
    assert both.estimates["auc"].value > alone.estimates["auc"].value + 0.03
    for ours, own in zip(diluted.folds.values(), alone.folds.values()):
        np.testing.assert_allclose(ours.block_scores[0], own.scores, atol=1e-9)
        np.testing.assert_allclose(np.tensordot(ours.block_weights, ours.block_scores, 1), ours.scores, atol=1e-9)
        assert ours.block_weights[2] == 0


def test_measures_lose_their_skew_and_wild_values_but_keep_their_order(rng):
    skewed, signed = rng.lognormal(8, 0.8, 300), rng.normal(0, 1, 300)
    values = np.column_stack([skewed, signed, rng.normal(3000, 300, 300), np.full(300, np.nan)])
    values[0, 2] = 3_000_000
    scaled = MeasureScale.of(values).transform(values)
    assert stats.skew(skewed) > 2 and abs(stats.skew(scaled[:, 0])) < 0.4
    assert (np.argsort(scaled[:, 0]) == np.argsort(skewed)).all() and (scaled[:, 1] == signed).all()
    assert abs(stats.zscore(scaled[:, 2])[0]) < 5.5


def test_head_size_leaves_volumes_and_does_not_enter_thickness(rng):
    heads = rng.normal(1500, 150, 400)
    share, thickness = rng.lognormal(0, 0.05, 400), rng.normal(2.5, 0.1, 400)
    values = np.column_stack([share * heads, thickness, share])
    preparation = Preparation(align=False, standardize=True, measures=True)
    preparation.fit_transform(values[:300], Nuisance(head_sizes=heads[:300]))
    prepared = Preparation.from_state(preparation.state()).transform(values[300:], Nuisance(head_sizes=heads[300:]))
    for column, truth in zip(prepared.T, [share, thickness, share]):
        assert np.corrcoef(column, truth[300:])[0, 1] > 0.98
