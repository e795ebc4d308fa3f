"""The error of a camera's path."""

import numpy as np

from bev.arrays import Array


def trajectory_error(estimated: Array, true: Array) -> float:
    """The absolute trajectory error (RMS) of (n, 3) positions, as a share of the true length.

    The estimate x is first aligned with the truth y by a similarity (Umeyama, 1991). With both
    centred, U D V^T = sum of y x^T, and S = diag(1, 1, det(U V^T)):

        R = U S V^T,    scale = trace(D S) / sum of |x|^2
    """
    x = estimated - estimated.mean(axis=0)
    y = true - true.mean(axis=0)
    u, singular_values, v_transposed = np.linalg.svd(y.T @ x)
    signs = np.array([1, 1, np.linalg.det(u @ v_transposed)])
    rotation = (u * signs) @ v_transposed
    scale = singular_values @ signs / (x**2).sum()

    residuals = scale * x @ rotation.T - y  # (n, 3)
    length = np.linalg.norm(np.diff(true, axis=0), axis=1).sum()
    return float(np.sqrt((residuals**2).sum(axis=1).mean()) / length)
