# Copy into .gitlab-ci.yml. The runners tagged `ascend` have CANN, torch_npu and pytest-npu installed.
variables:
  CANN_ENV: /usr/local/Ascend/ascend-toolkit/set_env.sh

conformance:
  stage: test
  tags: [ascend]
  parallel: 2
  script:
    - source "$CANN_ENV"
    - >-
      pytest --pyargs npu_suites --npu-target=ascend --npu-backend=ascendc -n auto
      --npu-shard=$CI_NODE_INDEX/$CI_NODE_TOTAL --npu-expect=known-failures.toml --npu-report=shards/$CI_NODE_INDEX
  artifacts:
    when: always
    paths: [shards]

report:
  stage: .post
  tags: [ascend]  # any runner with pytest-npu will do: npu-report needs no card
  when: always
  script:
    - npu-report merge shards/* -o npu-report
  artifacts:
    when: always
    paths: [npu-report]
    reports:
      junit: npu-report/junit.xml
