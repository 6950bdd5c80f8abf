//! A Kubernetes API client for untyped objects.
