# Copy to .github/workflows/npu.yml. The runners labelled `ascend` have CANN, torch_npu and pytest-npu installed.
# For GitHub Enterprise Server and older runners, see docs/ci.md.
name: NPU conformance

on:
  push:
    branches: [main]
  workflow_dispatch:

env:
  CANN_ENV: /usr/local/Ascend/ascend-toolkit/set_env.sh

jobs:
  conformance:
    runs-on: [self-hosted, ascend]
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v7
      - run: |
          source "$CANN_ENV"
          pytest --pyargs npu_suites --npu-target=ascend --npu-backend=ascendc -n auto \
            --npu-shard=$SHARD/$SHARDS --npu-expect=known-failures.toml --npu-report=shards/$SHARD
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards

  report:
    needs: conformance
    if: always()
    runs-on: [self-hosted, ascend]  # any runner with pytest-npu will do: npu-report needs no card
    steps:
      - uses: actions/checkout@v7  # also clears what an earlier job left in the workspace
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - run: npu-report merge shards/* -o npu-report
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: npu-report
          path: npu-report
