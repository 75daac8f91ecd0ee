"""Prove from a graph that a signature treats each row apart, so that requests can be merged."""

from sagemaker_tfs.models.independence.interpreter import obstacle

__all__ = ["obstacle"]
