<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="3" failures="0" errors="0" time="0.210">
  <testsuite tests="3" failures="0" errors="0" time="0.210" name="dfonnx gate assets/fashion_cnn.onnx">
    <testcase classname="dfonnx.gate" name="min_accuracy">
      <system-out>value 1, limit ≥ 0.85, 95% interval 0.7575 to 1</system-out>
    </testcase>
    <testcase classname="dfonnx.gate" name="min_mutated_accuracy">
      <system-out>value 1, limit ≥ 0.8, 95% interval 0.7575 to 1</system-out>
    </testcase>
    <testcase classname="dfonnx.gate" name="max_flip_rate">
      <system-out>value 0, limit ≤ 0.15, 95% interval 0 to 0.2425</system-out>
    </testcase>
  </testsuite>
</testsuites>
