apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  name: verifier-modes
spec:
  tasks:
    - configMap: {name: verifier-modes}
  agents:
    - name: oracle
  parallelism: 8
  gate: {minMean: 1}
