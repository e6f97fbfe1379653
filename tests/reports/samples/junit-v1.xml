<?xml version='1.0' encoding='utf-8'?>
<testsuites name="pytest-npu sim ascendc (SIMULATED: the simulator)" tests="4" errors="2" failures="1" time="1.5"><testsuite name="pytest-npu sim ascendc (SIMULATED: the simulator)" tests="3" failures="1" errors="1" skipped="0" time="1.5" timestamp="2026-01-02T03:04:05Z" hostname="node1"><properties><property name="target" value="sim" /><property name="chip" value="sim" /><property name="torch" value="2.9.0+cpu" /><property name="torch_npu" value="none" /><property name="cann" value="none" /><property name="backend" value="ascendc" /><property name="level" value="smoke" /><property name="seed" value="0" /><property name="precision" value="default" /><property name="simulated" value="true" /><property name="stand_in" value="the simulator" /><property name="shard" value="1/2" /><property name="finished" value="true" /><property name="report_folder" value="npu-report/" /><property name="pytest_npu_format" value="1" /><property name="configuration.keyword" value="" /></properties><testcase name="npu_suites/test_ops.py::test_compiled[tanh-float32-ascendc]" classname="npu_suites.test_ops" time="1.5"><properties><property name="ticket" value="T-1" /><property name="outcome" value="wrong-compiled" /><property name="suite" value="ops" /><property name="operator" value="tanh" /><property name="dtype" value="float32" /><property name="backend" value="ascendc" /><property name="host" value="node1" /><property name="cards" value="2, 3" /><property name="kernels" value="2" /><property name="fallbacks" value="aten::a, aten::b" /><property name="observed" value="imprecise" /><property name="reason" value="a reason" /><property name="unverified" value="true" /><property name="eager_error" value="1e-07" /><property name="compiled_error" value="0.25" /><property name="difference" value="0.24" /><property name="bound" value="1e-05" /></properties><failure message="[unverified] compiled is off by 0.25" type="wrong-compiled">wrong-compiled: compiled is off by 0.25

The body of this test has never been executed by pytest-npu's authors, so the fault may be the test's.

worst element [3, 1]

shapes (4, 2)

Rerun: pytest 'npu_suites/test_ops.py::test_compiled[tanh-float32-ascendc]' --npu-seed=0</failure><system-out>case sample 1: x: eager error 1e-07, compiled error 0.25, difference 0.24, bound 1e-05, kernels 2
case sample 0: eager error 0, bound 0
suite: ops
operator: tanh
dtype: float32
backend: ascendc
host: node1
cards: 2, 3
kernels: 2
fallbacks: aten::a, aten::b
observed: imprecise
reason: a reason
unverified: true
note: a note
[[ATTACHMENT|npu-report/repro/tanh.py]]</system-out><system-err>printed 精度</system-err></testcase><testcase name="npu_suites/test_ops.py::test_eager[exp-float32]" classname="npu_suites.test_ops" time="0.0"><properties><property name="outcome" value="pass" /><property name="suite" value="ops" /><property name="operator" value="exp" /><property name="dtype" value="float32" /><property name="eager_error" value="inf" /><property name="bound" value="0.5" /></properties><system-out>case overflow: eager error inf, bound 0.5
suite: ops
operator: exp
dtype: float32</system-out></testcase><testcase name="test_mine.py::test_a" classname="test_mine" time="0.0"><properties><property name="outcome" value="not-run" /></properties><error message="the run ended before the rerun of a first crash: SIGSEGV" type="not-run">not-run: the run ended before the rerun of a first crash: SIGSEGV</error></testcase><system-out>a notice</system-out></testsuite><testsuite name="pytest-npu sim ascendc (SIMULATED: the simulator): problems of the run" tests="1" errors="1" failures="0" skipped="0" time="0.0"><testcase name="problem 1 of the run: card 3 was retired" classname="pytest_npu.run" time="0.0"><error message="card 3 was retired" type="run-problem">card 3 was retired</error></testcase></testsuite></testsuites>