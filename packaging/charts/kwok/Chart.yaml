apiVersion: v2
name: kwok
description: Simulated nodes and pods for an existing cluster
# `cargo xtask dist` sets the versions, and adds crds/ and install.json.
version: 0.0.0
