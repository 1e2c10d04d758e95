apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: evals
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://example.com/suite.git
    targetRevision: main
    path: examples/gitops/suite
  destination:
    server: https://kubernetes.default.svc
    namespace: evals
  syncPolicy:
    automated: {prune: true}
