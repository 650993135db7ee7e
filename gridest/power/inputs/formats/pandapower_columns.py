"""Columns of a pandapower table as arrays. One that the table lacks is blank."""

import numpy as np
import pandas as pd


def numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    if column not in table:
        return np.full(len(table), np.nan)
    return table[column].to_numpy(float, na_value=np.nan)


def is_true(table: pd.DataFrame, column: str) -> np.ndarray:
    return numbers(table, column) == 1


def words(table: pd.DataFrame, column: str) -> np.ndarray:
    if column not in table:
        return np.full(len(table), "")
    return table[column].to_numpy(object, na_value="")
