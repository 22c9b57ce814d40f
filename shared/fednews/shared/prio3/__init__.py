"""Prio3SumVec: secret shares of a vector, with a proof that each of its values is in range.

It follows draft-irtf-cfrg-vdaf-20, for Field64, three proofs and two aggregators.
"""
