apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: release
spec:
  tasks:
    - name: sum
      configMap: {name: sum}
  attempts: 2
  gate: {minMean: 0.9, maxErrorRate: 0}
