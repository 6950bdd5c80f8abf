"""Simulated Kubernetes clusters for Python tests: a real control plane, and no kubelets."""

from kwok_rs.cluster import Cluster, KwokError

__all__ = ["Cluster", "KwokError"]
