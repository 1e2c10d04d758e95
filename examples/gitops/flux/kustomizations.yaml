# Flux reads an EvalJob's conditions as they are. The release waits until the suite has passed its gate.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: evals
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/suite
  targetNamespace: evals
  interval: 10m
  prune: true
  wait: true
  timeout: 2h
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: release
  namespace: flux-system
spec:
  dependsOn:
    - name: evals
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./release
  interval: 10m
  prune: true
