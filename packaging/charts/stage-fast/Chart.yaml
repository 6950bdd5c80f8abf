apiVersion: v2
name: stage-fast
description: Stages under which nodes and pods are ready at once
# `cargo xtask dist` sets the versions, and adds stage-fast.yaml.
version: 0.0.0
