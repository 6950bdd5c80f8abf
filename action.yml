name: kwok-rs
description: Installs kwokctl, and starts a simulated Kubernetes cluster
inputs:
  kwok-version:
    description: The tag of a release. Without one, the action builds its own commit, which needs Rust and some minutes
    default: ""
  repository:
    description: Whose release to take. By default the action's own repository
    default: ""
  command:
    description: "`kwokctl`, or `kwok` for the simulator alone, which starts no cluster"
    default: kwokctl
  cluster:
    description: "`false` only installs"
    default: "true"
  flags:
    description: Flags of `kwokctl create cluster`, quoted as for a shell
    default: --runtime binary --nodes 3
runs:
  using: composite
  steps:
  - shell: bash
    run: '"$GITHUB_ACTION_PATH/packaging/action.sh"'
    env:
      INPUT_VERSION: ${{ inputs.kwok-version }}
      INPUT_REPOSITORY: ${{ inputs.repository || github.action_repository || github.repository }}
      INPUT_COMMAND: ${{ inputs.command }}
      INPUT_CLUSTER: ${{ inputs.cluster }}
      INPUT_FLAGS: ${{ inputs.flags }}
