"""What also runs in a model's own environment, where privaudit is not installed.

These modules import only each other, and must work from Python 3.8, NumPy 1 and pandas 1 on.
"""
