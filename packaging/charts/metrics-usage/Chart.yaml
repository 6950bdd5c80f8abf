apiVersion: v2
name: metrics-usage
description: Resource metrics for simulated nodes and pods, set by annotations
# `cargo xtask dist` sets the versions, and adds metrics-usage.yaml.
version: 0.0.0
