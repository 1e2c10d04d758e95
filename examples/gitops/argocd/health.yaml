# kubectl -n argocd patch configmap argocd-cm --patch-file examples/gitops/argocd/health.yaml
data:
  resource.customizations.health.seatrial.dev_EvalJob: |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator to read the job."}
    end
    local health = {Completed = "Healthy", Failed = "Degraded", Suspended = "Suspended"}
    return {status = health[status.phase] or "Progressing", message = status.message}
