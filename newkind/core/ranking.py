"""The best few of many columns."""

import numpy as np


def highest(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's [n, count] best columns and their values; the first wins a tie. Spoils `values`.

    A few passes cost far less than sorting thousands of columns.
    """
    rows = np.arange(len(values))
    columns, best = np.empty((len(rows), count), int), np.empty((len(rows), count), values.dtype)
    for place in range(count):
        columns[:, place] = column = values.argmax(axis=1)
        best[:, place] = values[rows, column]
        values[rows, column] = -np.inf
    return columns, best
