"""The estimators, and the parts that they are made of.

An `Estimator` (`chain.py`) is a sequence of stages (`stage.py`), and `solve.py` evaluates it at a distribution.
The functions that users call are in `named.py`, `named_parts.py` and `compose.py`. The other files each hold a kind of
stage, or a part that stages share, such as the losses.
"""
