//! Plans, PKI, artifacts, kubeconfig and runtimes for local control planes.
