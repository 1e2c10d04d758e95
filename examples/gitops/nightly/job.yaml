apiVersion: seatrial.dev/v1alpha1
kind: EvalJob
metadata:
  generateName: nightly-
spec:
  tasks:
    - dataset: hello-world
  gate:
    baseline: {job: release, maxDrop: 0.05}
  retention: {trialsSeconds: 604800, filesSeconds: 2592000}
