<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="3" failures="0" errors="0" time="0.448">
  <testsuite tests="3" failures="0" errors="0" time="0.448" name="dfonnx gate assets/damaged.onnx">
    <testcase classname="dfonnx.gate" name="min_accuracy">
      <system-out>value 1, limit ≥ 0.5, 95% interval 0.6097 to 1</system-out>
    </testcase>
    <testcase classname="dfonnx.gate" name="max_flip_rate">
      <system-out>value 0, limit ≤ 0.5, 95% interval 0 to 0.3903</system-out>
    </testcase>
    <testcase classname="dfonnx.gate" name="min_agreement">
      <system-out>value 1, limit ≥ 0.99, 95% interval 0.6097 to 1</system-out>
    </testcase>
  </testsuite>
</testsuites>
